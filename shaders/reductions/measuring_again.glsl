// The exchange for a result that lies apart from x. What is still missing after a wait, this workgroup measures
// itself, by the same instructions and so to the same bits. No access to a tensor depends on another workgroup's,
// so relaxed atomics are enough. Needs: reductions/exchange.glsl. Gives: `exchanged` and `fell_back`.

bool fell_back = false;

// Measures the unit `own`, and returns this member's share of the `count` partials from unit `first`.
Partial exchanged(uint own, uint first, uint count) {
    Partial mine;
    for (uint unit = own;;) {
        if (INVOCATION == 0) missing = NONE;
        vec3 measured = to_send(measure_unit(unit));
        if (MEMBER == 0 && unit < p.end && (fell_back || !WITHHELD)) announce(unit, measured);
        if (fell_back) memoryBarrierBuffer();
        barrier();
        mine = gathered(first, count, fell_back ? 0 : PATIENCE);
        barrier();
        unit = missing;
        if (unit == NONE) break;
        fell_back = true;
        barrier();
    }
    return mine;
}

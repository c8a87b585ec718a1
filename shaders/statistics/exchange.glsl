// Workgroups of one dispatch hand each other their partials, through memory that starts as zeros.
// Needs ZEROS_SLOT; a type Partial, with NO_PARTIAL and `merged`; `bool fell_back`; and these:
//   vec3 measure_unit(unit), the same for all members of a team
//   Partial partial_of(vec3 measured, number within its group)
//   void load_meanwhile(), for all that writing needs: each wait for memory in turn costs a tenth
//
// Vulkan does not promise that another workgroup makes progress, so a wait is bounded. What is still
// missing then, this workgroup measures itself, by the same instructions and so to the same bits.
// Each word says for itself that it has arrived, by not being 0, so relaxed atomics are enough.

layout(constant_id = 38) const uint PATIENCE = 2000;  // looks, in all
layout(constant_id = 39) const bool WITHHELD = false;  // makes every wait fail, for tests
layout(binding = ZEROS_SLOT) coherent buffer zeros1 { uint zeros_words[]; };

const uint AHEAD = 2, NONE = ~0u;  // partials that a member looks for at once
#define WORD(unit, k) zeros_words[(((unit) - p.first) * (WORKGROUP / TEAM) + TEAM_NUMBER) * 3 + (k) + p.zeros_at]
#define RELAXED gl_ScopeDevice, 0, 0
shared uint missing;
uvec3 seen[AHEAD];

void announce(uint unit, vec3 values) {
    uvec3 words = max(~floatBitsToUint(values), 1);  // which leaves a NaN a NaN
    [[unroll]] for (uint k = 0; k < 3; k++) atomicStore(WORD(unit, k), words[k], RELAXED);
}

// Looks for the partials of this member from the unit `start` on, as far as `last`.
void look(uint start, uint last) {
    [[unroll]] for (uint k = 0; k < 3 * AHEAD; k++)
        seen[k / 3][k % 3] = atomicLoad(WORD(min(start + k / 3 * TEAM, last), k % 3), RELAXED);
}

uint unseen(uint start, uint last) {
    uint unit = NONE;
    [[unroll]] for (uint k = 0; k < AHEAD; k++)
        if (min(seen[k].x, min(seen[k].y, seen[k].z)) == 0) unit = min(start + k * TEAM, last);
    return unit;
}

// Measures the unit `own`, and returns this member's share of the `count` partials from unit `first`.
Partial exchanged(uint own, uint first, uint count) {
    Partial mine;
    uint patience = PATIENCE, last = first + max(count, 1) - 1;
    for (uint unit = own;;) {
        if (INVOCATION == 0) missing = NONE;
        vec3 measured = measure_unit(unit);
        if (MEMBER == 0 && unit < p.end && (fell_back || !WITHHELD)) announce(unit, measured);
        if (fell_back) {
            memoryBarrierBuffer();
            barrier();
        }
        look(first + MEMBER, last);
        load_meanwhile();
        barrier();

        mine = NO_PARTIAL;
        for (uint number = MEMBER; number < count; number += AHEAD * TEAM) {
            uint start = first + number;
            if (number != MEMBER) look(start, last);
            for (; unseen(start, last) != NONE && patience > 0; patience--) look(start, last);
            if (unseen(start, last) != NONE) atomicMin(missing, unseen(start, last));
            [[unroll]] for (uint k = 0; k < AHEAD; k++) {
                if (number + k * TEAM < count)
                    mine = merged(mine, partial_of(uintBitsToFloat(~seen[k]), number + k * TEAM));
            }
        }
        barrier();
        unit = missing;
        if (unit == NONE) break;
        fell_back = true;
        patience = 0;
        barrier();
    }
    return mine;
}

// Writes a segment of any length, a few packs at a time. Gives: `apply`.
// Needs: the reduction's input and epilogue, `scaling_for`, and MEASURE, which says whether that reads the row.

vec2 scaling_for(inout Segment s);  // It may empty the segment, which is then not written.

// Loads the epilogue's operands with x, so that nothing waits for them later. It takes registers.
layout(constant_id = 25) const bool EARLY_AFFINE = false;
// Leaves the registers to `scaling_for` until it is done.
layout(constant_id = 23) const bool LATE_LOAD = false;
// Holds 16-bit x as it was loaded, since a conversion would wait for the load. Takes no residual.
layout(constant_id = 85) const bool UNCONVERTED = false;

#ifdef SERIAL
// Loads are slow on a software driver, so each channel's values are loaded once.
vec2 apply_packs(Segment s) {
    vec2 by = scaling_for(s);
    for (uint index = s.body, end = s.body + s.packs * PACK_SIZE; index < end;) {
        Affine affine = affine_for(s, index, PACK_SIZE);
        for (uint until = steady_until(s, index, end); index < until; index += PACK_SIZE)
            write_result(index, load_values(s, index, PACK_SIZE), by, affine, PACK_SIZE);
    }
    return by;
}
#else
Pack held[PACKS];
uvec4 unconverted[PACKS];
Affine affine[PACKS];

void load_round(Segment s, uint first, uint step) {
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        uint index = held_index(s, first, first + k * step);
        if (UNCONVERTED) unconverted[k] = unconverted_x(index);
        else held[k] = load_values(s, index, PACK_SIZE);
        if (EARLY_AFFINE) affine[k] = affine_for(s, index, PACK_SIZE);
    }
}

void store_round(Segment s, uint first, uint step, vec2 by) {
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        uint pack = first + k * step, index = s.body + pack * PACK_SIZE;
        if (has_pack(s, pack)) {
            if (UNCONVERTED) held[k] = values_of(s, widen(unconverted[k], X_TYPE), index, PACK_SIZE);
            if (!EARLY_AFFINE) affine[k] = affine_for(s, index, PACK_SIZE);
            write_result(index, held[k], by, affine[EARLY_AFFINE && STEADY_AFFINE ? 0 : k], PACK_SIZE);
        }
    }
}

// The segment is one round of packs, whose loads are under way while the partials merge.
vec2 apply_once(inout Segment s) {
    if (!LATE_LOAD && may_hold(s)) load_round(s, MEMBER, TEAM);
    vec2 by = scaling_for(s);
    if (LATE_LOAD && may_hold(s)) load_round(s, MEMBER, TEAM);
    store_round(s, MEMBER, TEAM, by);
    return by;
}

// Goes backwards, since what was read last is still in the cache. For the same reason, teams that
// measure the same row take turns along it.
vec2 measure_and_apply(Segment s) {
    vec2 by = scaling_for(s);
#ifdef SUBGROUP
    // In place, a member overwrites what others have measured. A team within one subgroup has met no
    // barrier since, and its shuffles order no memory.
    if (TEAM <= LANES) subgroupBarrier();
#endif
    uint first = MEMBER + s.number * TEAM, step = SEGMENTED ? TEAM * p.segments : TEAM;
    s = whole_row(s);
    for (uint left = (s.packs + PACKS * step - 1 - first) / (PACKS * step); left > 0; left--) {
        load_round(s, first + (left - 1) * PACKS * step, step);
        store_round(s, first + (left - 1) * PACKS * step, step, by);
    }
    return by;
}

vec2 apply_packs(inout Segment s) { return MEASURE ? measure_and_apply(s) : apply_once(s); }
#endif

void apply(Segment s) {
    vec2 by = apply_packs(s);
    if (RAGGED) {
        for (uint edge = MEMBER; edge < s.edges; edge += TEAM) {
            uint index = edge_index(s, edge);
            Affine affine = affine_for(s, index, 1);
            write_result(index, load_values(s, index, 1), by, affine, 1);
        }
    }
}

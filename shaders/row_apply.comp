#version 450
#extension GL_GOOGLE_include_directive : require
// Normalizes a segment of a row, one to a team. The statistics come from the group's partials or,
// with MEASURE, from a first reading of the whole row, which is then the group.
#define APPLIES
#include "common.glsl"
#include "rows.glsl"
STATS_INPUT(stats, 3)
#define PARTS load_stats
#include "team_merge.glsl"
#include "row_measure.glsl"

layout(constant_id = 32) const bool MEASURE = false;
layout(constant_id = 33) const bool MERGE = false;

Stat stat_for(Segment s) {
    return MEASURE ? measure(whole_row(s))
         : MERGE ? merge_parts(group_of(s) * p.parts, p.parts) : load_stats(group_of(s));
}

#ifdef SERIAL
// Loads are slow on a software driver, so each channel's values are loaded once.
Stat apply_packs(Segment s) {
    Stat stat = stat_for(s);
    float scale = inverse_scale(stat, p.eps);
    for (uint index = s.body, end = s.body + s.packs * WIDTH; index < end;) {
        Affine affine = affine_for(s, index, WIDTH);
        for (uint until = steady_until(s, index, end); index < until; index += WIDTH)
            standardize(index, load_sum(s, index, WIDTH), stat.high, scale, affine, WIDTH);
    }
    return stat;
}
#else
Pack held[PACKS];
Affine affine[PACKS];

void load_round(Segment s, uint first, uint step) {
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        uint index = pack_index(s, first + k * step);
        held[k] = load_sum(s, index, WIDTH);
        if (EARLY_AFFINE) affine[k] = affine_for(s, index, WIDTH);
    }
}

void store_round(Segment s, uint first, uint step, Stat stat) {
    float scale = inverse_scale(stat, p.eps);
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        uint pack = first + k * step;
        if (pack < s.packs) {
            if (!EARLY_AFFINE) affine[k] = affine_for(s, s.body + pack * WIDTH, WIDTH);
            standardize(s.body + pack * WIDTH, held[k], stat.high, scale, affine[k], WIDTH);
        }
    }
}

// The segment is one round of packs, whose loads are under way while the partials merge.
Stat apply_once(Segment s) {
    if (s.packs > 0) load_round(s, MEMBER, TEAM);
    Stat stat = stat_for(s);
    store_round(s, MEMBER, TEAM, stat);
    return stat;
}

// Goes backwards, since what was read last is still in the cache. For the same reason, teams that
// measure the same row take turns along it.
Stat measure_and_apply(Segment s) {
    Stat stat = stat_for(s);
    uint first = MEMBER + s.number * TEAM, step = SEGMENTED ? TEAM * p.segments : TEAM;
    s = whole_row(s);
    for (uint left = (s.packs + PACKS * step - 1 - first) / (PACKS * step); left > 0; left--) {
        load_round(s, first + (left - 1) * PACKS * step, step);
        store_round(s, first + (left - 1) * PACKS * step, step, stat);
    }
    return stat;
}

Stat apply_packs(Segment s) { return MEASURE ? measure_and_apply(s) : apply_once(s); }
#endif

void main() {
    Segment s = my_segment();
    Stat stat = apply_packs(s);
    if (RAGGED) {
        for (uint edge = MEMBER; edge < s.edges; edge += TEAM) {
            uint index = edge_index(s, edge);
            Affine affine = affine_for(s, index, 1);
            standardize(index, load_sum(s, index, 1), stat.high, inverse_scale(stat, p.eps), affine, 1);
        }
    }
}

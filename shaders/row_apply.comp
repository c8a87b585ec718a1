#version 450
#extension GL_GOOGLE_include_directive : require
// Normalizes a segment of a row, one to a team. The statistics come from the group's partials or,
// with MEASURE, from a first reading of the segment, which is then the whole group.
#define APPLIES
#include "common.glsl"
#include "rows.glsl"
STATS_INPUT(stats, 3)
#define PARTS load_stats
#include "team_merge.glsl"
#include "row_measure.glsl"

layout(constant_id = 32) const bool MEASURE = false;
layout(constant_id = 33) const bool MERGE = false;

Pack held[PACKS];

void hold(Segment s, uint first) {
    [[unroll]] for (uint k = 0; k < PACKS; k++)
        if (first + k * TEAM < s.packs)
            held[k] = load_sum(s, s.body + (first + k * TEAM) * WIDTH, WIDTH);
}

void main() {
    Segment s = my_segment();
    // The first loads are under way while the partials merge.
    if (!MEASURE) hold(s, MEMBER);
    Stat stat = MEASURE ? measure(s)
              : MERGE ? merge_parts(group_of(s) * p.parts, p.parts) : load_stats(group_of(s));
    float mean = stat.high, scale = inverse_scale(stat, p.eps);

    for (uint first = MEMBER; first < s.packs; first += PACKS * TEAM) {
        if (MEASURE || first != MEMBER) hold(s, first);
        [[unroll]] for (uint k = 0; k < PACKS; k++)
            if (first + k * TEAM < s.packs)
                standardize(s, s.body + (first + k * TEAM) * WIDTH, held[k], mean, scale, WIDTH);
    }
    if (RAGGED) {
        for (uint edge = MEMBER; edge < s.edges; edge += TEAM) {
            uint index = edge_index(s, edge);
            standardize(s, index, load_sum(s, index, 1), mean, scale, 1);
        }
    }
}

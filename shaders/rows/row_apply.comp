#version 450
#extension GL_GOOGLE_include_directive : require
// Normalizes a segment of a row, one to a team. The statistics come from the group's partials or,
// with MEASURE, from a first reading of the whole row, which is then the group.
#include "common/start.glsl"

layout(push_constant) uniform Push {
    ROW_PUSH CHANNEL_PUSH INPUT_PUSH AFFINE_PUSH
    uint sum_at, gate_at, stats_at, parts, group_rows;
} p;

layout(constant_id = 32) const bool MEASURE = false;
layout(constant_id = 33) const bool MERGE = false;

const bool ONE_ROUND = false;
#include "rows/traversal.glsl"
#include "rows/channels.glsl"
#include "rows/input.glsl"
#include "statistics/stat.glsl"
STATS_INPUT(stats, SLOT(3, 7))
#define PARTS load_stats
#include "statistics/team_merge.glsl"
#include "rows/measure.glsl"

vec2 scaling_for(Segment s) {
    Stat stat = MEASURE ? measure(whole_row(s))
              : MERGE ? merge_parts(group_of(s) * p.parts, p.parts) : load_stats(group_of(s));
    return mean_and_scale(stat, p.eps);
}

#include "rows/epilogue.glsl"
#include "rows/streaming.glsl"

void main() { apply(with_channels(my_segment())); }

#version 450
#extension GL_GOOGLE_include_directive : require
// Writes a segment of a row, one to a team. The statistics come from the group's partials or, with MEASURE,
// from a first reading of the whole row, which is then the group.
#include "common/start.glsl"

layout(constant_id = 32) const bool MEASURE = false;
layout(constant_id = 33) const bool MERGE = false;  // whether the group has several partials

#define ROWS
#define APPLY_STAGE
#define STAGE_PUSH ROW_PUSH VALUES_PUSH EPILOGUE_PUSH uint stats_at, partial_count; GROUP_PUSH
#include "reductions/chosen.glsl"
#include "rows/streaming.glsl"

vec2 scaling_for(inout Segment s) {
    Partial whole = MEASURE ? measure(whole_row(s))
                  : MERGE ? merge_partials(group_of(s) * p.partial_count, p.partial_count)
                  : load_stats(group_of(s));
    return scaling_of(whole);
}

void main() { apply(with_operands(my_segment())); }

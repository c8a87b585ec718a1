#version 450
#extension GL_GOOGLE_include_directive : require
// Writes the softmax of a segment of a row, one to a team. The row's top and sum come from its
// partials or, with MEASURE, from a first reading of all of it.
#include "common/start.glsl"
#include "common/broadcast.glsl"

layout(push_constant) uniform Push { ROW_PUSH SCORE_PUSH uint y_at, stats_at, parts; } p;

layout(constant_id = 32) const bool MEASURE = false;
layout(constant_id = 33) const bool MERGE = false;

#include "softmax/partial.glsl"
#include "rows/traversal.glsl"
#include "softmax/scores.glsl"
#include "softmax/measure.glsl"
PARTIALS_INPUT(stats, 3)

vec2 scaling_for(Segment s) {
    return scaling_of(MEASURE ? measure(whole_row(s)) : MERGE ? merge_parts(s.row * p.parts, p.parts)
                                                     : stats_quads[s.row + p.stats_at].xyz);
}

#include "softmax/writing.glsl"

void main() { apply(my_segment()); }

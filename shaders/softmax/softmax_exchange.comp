#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require
// Softmax of long rows in one dispatch, a segment to a workgroup, as in rows/row_exchange.comp.
#include "common/start.glsl"
#include "common/broadcast.glsl"

layout(push_constant) uniform Push { ROW_PUSH SCORE_PUSH uint y_at, zeros_at, lag; } p;

const bool MEASURE = false;
#include "softmax/partial.glsl"
#include "rows/traversal.glsl"
#include "softmax/scores.glsl"
#include "softmax/measure.glsl"

#define measure_unit(unit) measure(segment_at(unit))
#define partial_of(values, number) (values)
#define Partial vec3
#define NO_PARTIAL vec3(LOWEST, 0, 0)
#define ZEROS_SLOT 3
#include "statistics/exchange.glsl"

vec2 scaling_for(Segment s) {
    return scaling_of(team_merge(exchanged(UNIT, s.row * p.segments, s.live ? p.segments : 0)));
}

#include "softmax/writing.glsl"

void main() { apply(segment_at(UNIT - p.lag)); }

#version 450
#extension GL_GOOGLE_include_directive : require
// Reads x and writes softmax's partial of each segment of a row. One team to a segment.
#include "common/start.glsl"
#include "common/broadcast.glsl"

layout(push_constant) uniform Push { ROW_PUSH SCORE_PUSH uint stats_at; } p;

#include "softmax/partial.glsl"
#include "rows/traversal.glsl"
#include "softmax/scores.glsl"
#include "softmax/measure.glsl"
layout(binding = 1) writeonly buffer stats4 { vec4 stats_quads[]; };

void main() {
    Segment s = my_segment();
    vec3 part = measure(s);
    if (s.live && MEMBER == 0) stats_quads[UNIT + p.stats_at] = part.xyzz;
}

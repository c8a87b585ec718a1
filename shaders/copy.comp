#version 450
#extension GL_GOOGLE_include_directive : require
// Copies 16-byte quads, one to an invocation. It packs operands that share a binding, and is the
// benchmark's yardstick.
#include "common/start.glsl"

layout(push_constant) uniform Push { uint first, end, x_at, y_at; } p;
layout(binding = 0) restrict readonly buffer x4 { uvec4 x_quads[]; };
layout(binding = 1) restrict writeonly buffer y4 { uvec4 y_quads[]; };

void main() {
    uint index = p.first + gl_GlobalInvocationID.x;
    if (index < p.end) y_quads[index + p.y_at] = x_quads[index + p.x_at];
}

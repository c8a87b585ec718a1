#version 450
#extension GL_GOOGLE_include_directive : require
// Merges each row's p.parts partials of softmax into p.pieces of them. One team to a piece.
#include "common/start.glsl"

layout(push_constant) uniform Push { uint first, end, parts, pieces, piece_parts, partials_at, stats_at; } p;

#include "softmax/partial.glsl"
PARTIALS_INPUT(partials, 0)
layout(binding = 1) writeonly buffer stats4 { vec4 stats_quads[]; };

void main() {
    uint unit = min(UNIT, p.end - 1), skipped = unit % p.pieces * p.piece_parts;
    vec3 part = merge_parts(unit / p.pieces * p.parts + skipped, min(p.piece_parts, p.parts - skipped));
    if (UNIT < p.end && MEMBER == 0) stats_quads[unit + p.stats_at] = part.xyzz;
}

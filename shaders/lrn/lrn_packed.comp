#version 450
#extension GL_GOOGLE_include_directive : require
// LRN across packed channels, for windows that reach at most four to either side. A sample is
// p.planes planes of p.pitch elements, in which each pixel has CHANNEL_BLOCK channels. An invocation writes
// the same four elements of each of PACKS planes.
#include "common/start.glsl"

layout(push_constant) uniform Push {
    VIEW_PUSH
    uint first, end, x_at, y_at;
    uint elements, planes, pitch, bands;
    float k, alpha, beta, activation_a, activation_b;
} p;

#include "lrn/response.glsl"

layout(constant_id = 16) const uint PACKS = 1;
layout(constant_id = 32) const uint SIZE = 1;
layout(constant_id = 33) const uint BEFORE = 0;
layout(constant_id = 34) const uint CHANNEL_BLOCK = 4;

vec4 four_at(uint start, uint plane) {
    vec4 values = load_x(start + min(plane, p.planes - 1) * p.pitch, 4)[0];
    return mix(vec4(0), values, bvec4(plane < p.planes));
}

void main() {
    uint unit = p.first + gl_GlobalInvocationID.x;
    if (unit >= p.end) return;
    uint band = unit / (p.pitch / 4), place = 4 * unit - band * p.pitch, in_block = place % CHANNEL_BLOCK;
    uint entry = band / p.bands, top = (band - entry * p.bands) * PACKS;
    uint start = entry * p.planes * p.pitch + place;

    // For each plane, these are the four channels before its own, its own, and the four after them.
    vec4 near[PACKS][3];
    [[unroll]] for (uint k = 0; k < PACKS; k++) near[k][1] = four_at(start, top + k);
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        bool first = in_block == 0, last = in_block == CHANNEL_BLOCK - 4;
        if (CHANNEL_BLOCK == 4 && k > 0) near[k][0] = near[k - min(k, 1)][1];
        else near[k][0] = four_at(first ? start + CHANNEL_BLOCK - 4 : start - 4,
                                  first && top + k == 0 ? 0 : top + k - uint(first));
        if (first && top + k == 0) near[k][0] = vec4(0);
        if (CHANNEL_BLOCK == 4 && k + 1 < PACKS) near[k][2] = near[min(k + 1, PACKS - 1)][1];
        else near[k][2] = four_at(last ? start + 4 - CHANNEL_BLOCK : start + 4, top + k + uint(last));
    }
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        vec4 squares = vec4(0);
        [[unroll]] for (uint term = 0; term < 4 * SIZE; term++) {
            uint at = 4 + term % 4 + term / 4 - BEFORE;
            squares[term % 4] += near[k][at / 4][at % 4] * near[k][at / 4][at % 4];
        }
        Pack y = response(Pack(near[k][1], vec4(0)), Pack(squares, vec4(0)));
        if (top + k < p.planes) store_y(start + (top + k) * p.pitch, y, 4);
    }
}

#version 450
#extension GL_GOOGLE_include_directive : require
// LRN along the innermost axis, for windows that reach at most PACK_SIZE to either side. An invocation
// writes one pack from it and its two neighbours, which the cache supplies.
#include "common/start.glsl"

layout(push_constant) uniform Push {
    VIEW_PUSH
    uint first, end, x_at, y_at;
    uint elements, channels, channels_multiplier, channels_shift;
    float k, alpha, beta, activation_a, activation_b;
} p;

#include "lrn/response.glsl"

layout(constant_id = 17) const bool RAGGED = false;  // packs may run across the end of the channels
layout(constant_id = 32) const uint SIZE = 1;
layout(constant_id = 33) const uint BEFORE = 0;

uint channel_of(uint index) {
    return index - divide(index, p.channels_multiplier, p.channels_shift) * p.channels;
}

void main() {
    uint unit = p.first + gl_GlobalInvocationID.x;
    if (unit >= p.end) return;
    uint index = unit * PACK_SIZE, channel = channel_of(index);
    bool has_next = RAGGED ? index + PACK_SIZE < p.elements : channel + PACK_SIZE < p.channels;
    Pack x = load_x(index, PACK_SIZE);
    Pack before = channel > 0 ? load_x(index - PACK_SIZE, PACK_SIZE) : splat(0);
    Pack after = has_next ? load_x(index + PACK_SIZE, PACK_SIZE) : splat(0);

    float line[3 * PACK_SIZE];
    [[unroll]] for (uint i = 0; i < PACK_SIZE; i++) {
        line[i] = ELEMENT(before, i);
        line[PACK_SIZE + i] = ELEMENT(x, i);
        line[2 * PACK_SIZE + i] = ELEMENT(after, i);
    }
    Pack squares = splat(0);
    [[unroll]] for (uint i = 0; i < PACK_SIZE; i++) {
        uint lowest = channel_of(index + i) - BEFORE;
        float sum = 0;
        [[unroll]] for (uint j = 0; j < SIZE; j++) {
            float value = line[PACK_SIZE + i - BEFORE + j];
            if (!RAGGED || lowest + j < p.channels) sum += value * value;
        }
        ELEMENT(squares, i) = sum;
    }
    Pack y = response(x, squares);
    if (!RAGGED || index + PACK_SIZE <= p.elements) store_y(index, y, PACK_SIZE);
    else store_tail(index, y);
}

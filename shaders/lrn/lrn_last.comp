#version 450
#extension GL_GOOGLE_include_directive : require
// LRN along the innermost axis, for windows that reach at most WIDTH to either side. An invocation
// writes one pack from it and its two neighbours, which the cache supplies.
#include "common/start.glsl"

layout(push_constant) uniform Push {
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
    uint index = unit * WIDTH, channel = channel_of(index);
    bool has_next = RAGGED ? index + WIDTH < p.elements : channel + WIDTH < p.channels;
    Pack x = load_x(index, WIDTH);
    Pack before = channel > 0 ? load_x(index - WIDTH, WIDTH) : splat(0);
    Pack after = has_next ? load_x(index + WIDTH, WIDTH) : splat(0);

    float line[3 * WIDTH];
    [[unroll]] for (uint i = 0; i < WIDTH; i++) {
        line[i] = LANE(before, i);
        line[WIDTH + i] = LANE(x, i);
        line[2 * WIDTH + i] = LANE(after, i);
    }
    Pack squares = splat(0);
    [[unroll]] for (uint i = 0; i < WIDTH; i++) {
        uint lowest = channel_of(index + i) - BEFORE;
        float sum = 0;
        [[unroll]] for (uint j = 0; j < SIZE; j++) {
            float value = line[WIDTH + i - BEFORE + j];
            if (!RAGGED || lowest + j < p.channels) sum += value * value;
        }
        LANE(squares, i) = sum;
    }
    Pack y = response(x, squares);
    if (!RAGGED || index + WIDTH <= p.elements) store_y(index, y, WIDTH);
    else store_tail(index, y);
}

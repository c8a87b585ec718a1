#version 450
#extension GL_GOOGLE_include_directive : require
// LRN across planes. The tensor is seen as lines of p.pitch elements: the multiple of PACK_SIZE nearest
// to a plane, so that every access is wide and aligned even when planes are odd. The next channel
// is then one line on and a few elements aside. An invocation writes one pack of each of PACKS
// lines, with the window sliding over them in registers.
#include "common/start.glsl"

layout(push_constant) uniform Push {
    VIEW_PUSH
    uint first, end, x_at, y_at;
    uint elements, plane, pitch, line_packs, line_multiplier, line_shift;
    uint volume, volume_multiplier, volume_shift;  // elements in all the channels of one sample
    float k, alpha, beta, activation_a, activation_b;
} p;

#include "lrn/response.glsl"

layout(constant_id = 16) const uint PACKS = 1;
layout(constant_id = 32) const uint SIZE = 1;
layout(constant_id = 33) const uint BEFORE = 0;
// p.plane - p.pitch, which wraps round if it is negative; and how many packs aside that can reach.
layout(constant_id = 34) const uint SKEW = 0;
layout(constant_id = 35) const uint ASIDE = 0;

const uint ACROSS = 2 * ASIDE + 1;
// Compilers drop the loads of packs that no window touches.
Pack near[(PACKS + SIZE - 1) * ACROSS];

// Term j of the window of element i in line k
float term(uint k, uint i, uint j) {
    uint at = ASIDE * PACK_SIZE + i + (j - BEFORE) * SKEW;
    return ELEMENT(near[(k + j) * ACROSS + at / PACK_SIZE], at % PACK_SIZE);
}

uint within_sample(uint index) {
    return index - divide(index, p.volume_multiplier, p.volume_shift) * p.volume;
}

// `clipped` leaves out the terms beyond the first and the last channel.
Pack window_squares(uint k, uint position, bool clipped) {
    Pack squares = splat(0);
    [[unroll]] for (uint i = 0; i < PACK_SIZE; i++) {
        uint own = position + i < p.volume ? position + i : position + i - p.volume;
        float sum = 0;
        [[unroll]] for (uint j = 0; j < SIZE; j++) {
            float value = term(k, i, j);
            if (clipped) value = only_if(own + (j - BEFORE) * p.plane < p.volume, value);
            sum += value * value;
        }
        ELEMENT(squares, i) = sum;
    }
    return squares;
}

void main() {
    uint unit = p.first + gl_GlobalInvocationID.x;
    if (unit >= p.end) return;
    uint band = divide(unit, p.line_multiplier, p.line_shift);
    uint first = band * PACKS * p.pitch + (unit - band * p.line_packs) * PACK_SIZE;
    if (first >= p.elements) return;

    [[unroll]] for (uint i = 0; i < (PACKS + SIZE - 1) * ACROSS; i++) {
        uint index = first + (i / ACROSS - BEFORE) * p.pitch + (i % ACROSS - ASIDE) * PACK_SIZE;
        near[i] = load_x(index < p.elements ? index : first, PACK_SIZE);
    }
    // The tail waits until after the loop, which Mesa would not unroll with another loop in it.
    Pack tail = splat(0);
    uint tail_index = p.elements;
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        uint index = first + k * p.pitch, position = within_sample(index);
        bool inner = position >= BEFORE * p.plane
                  && position + (SIZE - 1 - BEFORE) * p.plane + PACK_SIZE <= p.volume;
        Pack squares = inner ? window_squares(k, position, false) : window_squares(k, position, true);
        Pack y = response(near[(k + BEFORE) * ACROSS + ASIDE], squares);
        if (index + PACK_SIZE <= p.elements) store_y(index, y, PACK_SIZE);
        else if (index < p.elements) tail = y, tail_index = index;
    }
    if (SKEW != 0) store_tail(tail_index, tail);
}

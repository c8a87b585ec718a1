#version 450
#extension GL_GOOGLE_include_directive : require
// LRN across planes. An invocation takes one pack of a plane and walks a run of channels with the
// window in registers, so each input is read about once.
#include "common.glsl"

layout(push_constant) uniform Push {
    uint first, end, x_at, y_at;
    uint channels, plane, plane_packs, runs, run;
    float k, alpha, beta, activation_a, activation_b;
} p;

#include "lrn.glsl"

layout(constant_id = 16) const uint PACKS = 1;  // channels loaded at once
layout(constant_id = 32) const uint SIZE = 1;
layout(constant_id = 33) const uint BEFORE = 0;
// For 16-bit planes of odd size, where every other plane starts in the middle of a word. The
// invocation follows the three positions round its own, and writes the two that share a word.
layout(constant_id = 34) const bool SKEWED = false;

Pack load_plane(uint start, uint position) {
    if (!SKEWED) return load_x(start + position, WIDTH);
    bool odd = (start & 1) == 1;
    uint own = (start + position) & ~1u;
    // Where the third position is outside the plane, any word will do.
    uint other = position == (odd ? p.plane - 1 : 0) ? own : odd ? own + 2 : own - 2;
    vec2 a = load_x(own, 2)[0].xy, b = load_x(other, 2)[0].xy;
    return Pack(odd ? vec3(a, b.x) : vec3(b.y, a), 0, vec4(0));
}

void store_plane(uint start, uint position, Pack x, Pack squares) {
    if (!SKEWED) {
        store_y(start + position, response(x, squares), WIDTH);
        return;
    }
    bool odd = (start & 1) == 1;
    x[0].xy = odd ? x[0].xy : x[0].yz;
    squares[0].xy = odd ? squares[0].xy : squares[0].yz;
    Pack y = response(x, squares);
    if (position == (odd ? 0 : p.plane - 1)) store_y(start + position, splat(odd ? y[0].y : y[0].x), 1);
    else store_y((start + position) & ~1u, y, 2);
}

void main() {
    uint unit = p.first + gl_GlobalInvocationID.x;
    if (unit >= p.end) return;
    uint strip = unit / p.plane_packs, position = (unit - strip * p.plane_packs) * WIDTH;
    uint batch = strip / p.runs, first = (strip - batch * p.runs) * p.run;
    uint end = min(first + p.run, p.channels), start = batch * p.channels * p.plane;
    uint reach = min(end + (SIZE - 1 - BEFORE), p.channels);

    // window[i] is channel c - BEFORE + i. Channels before the first wrap round, and so fail too.
    Pack window[SIZE - 1 + PACKS];
    [[unroll]] for (uint i = 0; i < SIZE - 1; i++) {
        uint channel = first + i - BEFORE;
        window[i] = channel < reach ? load_plane(start + channel * p.plane, position) : splat(0);
    }
    for (uint c = first; c < end; c += PACKS) {
        [[unroll]] for (uint i = SIZE - 1; i < SIZE - 1 + PACKS; i++) {
            uint channel = c + i - BEFORE;
            window[i] = channel < reach ? load_plane(start + channel * p.plane, position) : splat(0);
        }
        [[unroll]] for (uint k = 0; k < PACKS; k++) {
            Pack squares = times(window[k], window[k]);
            [[unroll]] for (uint i = 1; i < SIZE; i++) squares += times(window[k + i], window[k + i]);
            if (c + k < end) store_plane(start + (c + k) * p.plane, position, window[k + BEFORE], squares);
        }
        [[unroll]] for (uint i = 0; i < SIZE - 1; i++) window[i] = window[i + PACKS];
    }
}

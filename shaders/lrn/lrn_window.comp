#version 450
#extension GL_GOOGLE_include_directive : require
// LRN over any window on one or two axes: within a channel, too wide for registers, or with a faint base.
// An invocation writes two neighbouring elements, and reads their windows through the cache.
#include "common/start.glsl"

layout(push_constant) uniform Push {
    VIEW_PUSH
    uint first, end, x_at, y_at;
    uint elements, before, after;
    uint outer_length, outer_stride, inner_length, inner_stride;
    uint k_exponent, alpha_exponent;
    float k, alpha, beta, activation_a, activation_b;
} p;

#include "lrn/response.glsl"
#include "lrn/faint.glsl"

// Terms summed on their own, so that rounding does not build up over a wide window.
const uint BLOCK = 64;

// How far the window reaches before and after `index` along an axis.
uvec2 reach(uint index, uint length, uint stride) {
    uint at = index / stride % length;
    return min(uvec2(p.before, p.after), uvec2(at, length - 1 - at));
}

// The sum of the squares and, under FAINT_BASE, that of the zoomed values' squares.
vec2 window_squares(uint index) {
    uvec2 outer = reach(index, p.outer_length, p.outer_stride);
    uvec2 inner = reach(index, p.inner_length, p.inner_stride);
    uint corner = index - outer.x * p.outer_stride - inner.x * p.inner_stride;
    uint across = inner.x + inner.y + 1, terms = across * (outer.x + outer.y + 1), column = 0;
    vec2 sum = vec2(0);
    // One loop for both axes: lavapipe ends a shader's loops after 65,535 iterations in all.
    for (uint first = 0; first < terms; first += BLOCK) {
        vec2 block = vec2(0);
        for (uint i = first; i < min(first + BLOCK, terms); i++) {
            float value = load_x(corner + column * p.inner_stride, 1)[0].x;
            block.x += value * value;
            if (FAINT_BASE) block.y += zoomed_square(value);
            if (++column == across) column = 0, corner += p.outer_stride;
        }
        sum += block;
    }
    return sum;
}

void main() {
    uint unit = p.first + gl_GlobalInvocationID.x;
    if (unit >= p.end) return;
    uint index = 2 * unit, second = min(index + 1, p.elements - 1);
    vec2 squares[2] = {window_squares(index), window_squares(second)};
    Pack x = load_x(index, 2), y;
    if (FAINT_BASE) {
        y = activate(Pack(faint_response(x[0].x, squares[0]), faint_response(x[0].y, squares[1]), 0, 0, vec4(0)));
    } else {
        y = response(x, Pack(squares[0].x, squares[1].x, 0, 0, vec4(0)));
    }
    if (second > index) store_y(index, y, 2);
    else store_tail(index, y);
}

#version 450
#extension GL_GOOGLE_include_directive : require
// LRN over a square of each channel's plane. An image is p.height rows of p.width elements, in which
// a pixel's neighbour is p.step on. An invocation writes four elements of each of PACKS rows: it sums
// across each row that it reads, and then down those sums.
#include "common/start.glsl"

layout(push_constant) uniform Push {
    VIEW_PUSH
    uint first, end, x_at, y_at;
    uint elements, height, width, step, across, bands;
    float k, alpha, beta, activation_a, activation_b;
} p;

#include "lrn/response.glsl"

layout(constant_id = 16) const uint PACKS = 1;
layout(constant_id = 32) const uint SIZE = 1;
layout(constant_id = 33) const uint BEFORE = 0;
layout(constant_id = 34) const uint PIECE = 1;  // elements in a load; it divides p.width, and p.step unless
layout(constant_id = 35) const bool ADJACENT = false;  // that is 1

// Four elements of a row, with zeros for those outside it. `safe` is a column inside it.
vec4 load_four(uint row, uint column, uint safe, bool wanted) {
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i += PIECE) {
        bool inside = column + i < p.width;
        vec4 piece = load_x(row + (inside ? column + i : safe), PIECE)[0];
        [[unroll]] for (uint j = 0; j < PIECE; j++) values[i + j] = only_if(inside && wanted, piece[j]);
    }
    return values;
}

// Compilers drop the loads that no window touches.
vec4 squares_across(uint row, uint column, vec4 centre, bool wanted) {
    vec4 sum = vec4(0);
    if (ADJACENT) {
        vec4 line[3] = {load_four(row, column - 4, column, wanted), centre, load_four(row, column + 4, column, wanted)};
        [[unroll]] for (uint term = 0; term < 4 * SIZE; term++) {
            uint at = 4 + term % 4 + term / 4 - BEFORE;
            sum[term % 4] += line[at / 4][at % 4] * line[at / 4][at % 4];
        }
    } else {
        [[unroll]] for (uint j = 0; j < SIZE; j++) {
            vec4 near = j == BEFORE ? centre : load_four(row, column + (j - BEFORE) * p.step, column, wanted);
            sum += near * near;
        }
    }
    return sum;
}

void main() {
    uint unit = p.first + gl_GlobalInvocationID.x;
    if (unit >= p.end) return;
    uint band = unit / p.across, column = (unit - band * p.across) * 4;
    uint image = band / p.bands, top = (band - image * p.bands) * PACKS;

    vec4 centres[PACKS + SIZE - 1], sums[PACKS + SIZE - 1];
    [[unroll]] for (uint k = 0; k < PACKS + SIZE - 1; k++) {
        bool inside = top + k - BEFORE < p.height;
        uint row = (image * p.height + (inside ? top + k - BEFORE : top)) * p.width;
        centres[k] = load_four(row, column, column, inside);
        sums[k] = squares_across(row, column, centres[k], inside);
    }
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        vec4 squares = sums[k];
        [[unroll]] for (uint j = 1; j < SIZE; j++) squares += sums[k + j];
        Pack y = response(Pack(centres[k + BEFORE], vec4(0)), Pack(squares, vec4(0)));
        uint index = (image * p.height + top + k) * p.width + column;
        if (top + k >= p.height) continue;
        if (PIECE == 4 || column + 4 <= p.width) {
            store_y(index, y, 4);
        } else {
            [[unroll]] for (uint i = 0; i < 3; i++) if (column + i < p.width) store_y(index + i, splat(y[0][i]), 1);
        }
    }
}

#version 450
#extension GL_GOOGLE_include_directive : require
// Normalizes rows in one pass: a team holds a whole row in registers, takes the mean, then the
// deviations, and writes the result. x is read once. When the rows are too few to fill the device,
// several teams hold the same row, and each writes one segment of it.
#define APPLIES
#include "common.glsl"
#include "rows.glsl"

void main() {
    Segment own = my_segment(), s = whole_row(own);

    Pack held[PACKS];
    Affine affine[PACKS];
    float edge[EDGES + 1];
    [[unroll]] for (uint k = 0; k < PACKS; k++) held[k] = splat(0);
    if (s.packs > 0) {
        [[unroll]] for (uint k = 0; k < PACKS; k++) {
            uint index = pack_index(s, MEMBER + k * TEAM);
            held[k] = load_sum(s, index, WIDTH);
            if (EARLY_AFFINE) affine[k] = affine_for(s, index, WIDTH);
        }
    }
    [[unroll]] for (uint k = 0; k < EDGES; k++) {
        uint at = MEMBER + k * TEAM;
        edge[k] = at < s.edges ? load_sum(s, edge_index(s, at), 1)[0].x : 0;
    }

    float share = 1.0 / p.row_length, estimate = 0;
    if (CENTRED) {
        [[unroll]] for (uint k = 0; k < PACKS; k++)
            estimate += only_if(MEMBER + k * TEAM < s.packs, total(held[k]));
        [[unroll]] for (uint k = 0; k < EDGES; k++) estimate += edge[k];
        estimate = team_sum(vec2(estimate, 0), 0).x * share;
    }

    vec2 sums = vec2(0);
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        Pack d = CENTRED ? centred(held[k], splat(estimate)) : held[k];
        if (MEMBER + k * TEAM < s.packs) sums += vec2(CENTRED ? total(d) : 0, total(deviation(d)));
    }
    [[unroll]] for (uint k = 0; k < EDGES; k++) {
        Pack d = centred(splat(edge[k]), splat(estimate));
        if (MEMBER + k * TEAM < s.edges) sums += vec2(CENTRED ? d[0].x : 0, deviation(d)[0].x);
    }
    sums = team_sum(sums, 1) * share;
    Stat stat = corrected(p.row_length, estimate, CENTRED ? sums.x : 0, sums.y);
    float mean = stat.high, scale = inverse_scale(stat, p.eps);

    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        uint index = s.body + (MEMBER + k * TEAM) * WIDTH;
        if (index - own.body < own.packs * WIDTH) {
            if (!EARLY_AFFINE) affine[k] = affine_for(s, index, WIDTH);
            standardize(index, held[k], mean, scale, affine[k], WIDTH);
        }
    }
    [[unroll]] for (uint k = 0; k < EDGES; k++) {
        uint at = MEMBER + k * TEAM, index = edge_index(s, at);
        if (at < s.edges && own.number == 0)
            standardize(index, splat(edge[k]), mean, scale, affine_for(s, index, 1), 1);
    }
}

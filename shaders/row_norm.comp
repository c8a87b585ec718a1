#version 450
#extension GL_GOOGLE_include_directive : require
// Normalizes rows in one pass: a team holds a whole row in registers, takes the mean, then the
// deviations, and writes the result. x is read once.
#define APPLIES
#include "common.glsl"
#include "rows.glsl"

void main() {
    Segment s = my_segment();

    Pack held[PACKS];
    float edge[EDGES + 1];
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        uint pack = MEMBER + k * TEAM;
        held[k] = pack < s.packs ? load_sum(s, s.body + pack * WIDTH, WIDTH) : splat(0);
    }
    [[unroll]] for (uint k = 0; k < EDGES; k++) {
        uint at = MEMBER + k * TEAM;
        edge[k] = at < s.edges ? load_sum(s, edge_index(s, at), 1)[0].x : 0;
    }

    float share = 1.0 / p.row_length, estimate = 0;
    if (CENTRED) {
        [[unroll]] for (uint k = 0; k < PACKS; k++) estimate += total(held[k]);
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
    float scale = inverse_scale(stat, p.eps);

    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        uint pack = MEMBER + k * TEAM;
        if (pack < s.packs) standardize(s, s.body + pack * WIDTH, held[k], stat.high, scale, WIDTH);
    }
    [[unroll]] for (uint k = 0; k < EDGES; k++) {
        uint at = MEMBER + k * TEAM;
        if (at < s.edges) standardize(s, edge_index(s, at), splat(edge[k]), stat.high, scale, 1);
    }
}

// Measures the row that a team holds, and leaves in its place the exponentials or, for the logarithm, the
// scores less the top. Needs: softmax/row_epilogue.glsl. Gives: `scaling_of_held`.

#include "rows/registers.glsl"

vec2 scaling_of_held(Segment s) {
    float top = LOWEST, distances = 0;
    vec2 sum = vec2(0);
    // In place, a member without packs has loaded nothing. Otherwise it has repeated one of the row's.
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        float own = largest(held[k]);
        top = max(top, !IN_PLACE || may_hold(s) ? own : LOWEST);
    }
    [[unroll]] for (uint k = 0; k < EDGES; k++) {
        if (MEMBER + k * TEAM >= s.edges) edge[k] = -INFINITY;
        top = max(top, edge[k]);
    }
    top = team_sum(top, 0);

    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        Pack d = centred(held[k], splat(top)), e = exponential(d);
        if (MEMBER + k * TEAM < s.packs) sum += sum_of(d, e), distances += total(d);
        held[k] = NORM == LOG_SOFTMAX ? d : e;
    }
    [[unroll]] for (uint k = 0; k < EDGES; k++) {
        float d = edge[k] - top, e = exponential(vec4(d)).x;
        sum += sum_of(d, e), distances += d;
        edge[k] = NORM == LOG_SOFTMAX ? d : e;
    }
    return vec2(finisher(team_sum(checked(sum, distances), 1)));
}

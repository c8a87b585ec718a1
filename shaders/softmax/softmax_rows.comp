#version 450
#extension GL_GOOGLE_include_directive : require
// Softmax of rows in one pass: a team holds a row in registers, and turns it into its exponentials.
#include "common/start.glsl"
#include "common/broadcast.glsl"

layout(push_constant) uniform Push { ROW_PUSH SCORE_PUSH uint y_at; } p;

#include "softmax/partial.glsl"
#include "rows/traversal.glsl"
#include "softmax/scores.glsl"
VIEW_OUTPUT(y, 1, Y_TYPE, Y_VIEW)

void standardize(uint index, Pack value, vec2 by, Affine affine, uint width) {
    store_y(index, finished(value, splat(by.y)), width);
}

#include "rows/registers.glsl"

void main() {
    Segment own = my_segment(), s = whole_row(own);
    load_row(s);
    float top = LOWEST, distances = 0;
    vec2 sum = vec2(0);
    // A pack past the end repeats the last one, so it changes only the sum.
    [[unroll]] for (uint k = 0; k < PACKS; k++) top = max(top, largest(held[k]));
    if (s.packs == 0) top = LOWEST;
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
    store_row(s, own, vec2(finisher(team_sum(checked(sum, distances), 1))));
}

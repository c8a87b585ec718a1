// What a norm does with an element of a tile once its statistics are known. An invocation keeps to its own
// columns, so it works out one `Scaling` for all its rows.
// Needs: columns/traversal.glsl and norm/partial.glsl. Gives: `scaling_of`, `my_affine`, `scale_run`, `write_result`.

#include "common/affine.glsl"
#include "common/sum.glsl"
#include "common/gate.glsl"
PER_CHANNEL(weight, WEIGHT_TYPE, 1)
PER_CHANNEL(bias, BIAS_TYPE, 0)

// Weight and bias vary down the rows instead: a layer norm over the channels of NCHW memory.
layout(constant_id = 34) const bool BY_ROW = false;

vec2 scaling_of(Partial whole) { return mean_and_scale(whole, p.eps); }

struct Scaling { Pack mean, bare_scale, scale, bias; };

Scaling my_affine(Tile t) {
    return Scaling(splat(0), splat(0), BY_ROW ? splat(1) : my_weight(t), BY_ROW ? splat(0) : my_bias(t));
}

// `by` is the mean and the scale of run r.
void scale_run(inout Scaling s, uint r, vec2 by) {
    [[unroll]] for (uint i = r * RUN; i < (r + 1) * RUN; i++) {
        ELEMENT(s.mean, i) = by.x;
        ELEMENT(s.bare_scale, i) = by.y;
        ELEMENT(s.scale, i) *= by.y;
    }
}

void write_result(Tile t, uint index, uint row, Pack value, Scaling s) {
    KEEP_SUM(index, value, PACK_SIZE);
    if (BY_ROW && WEIGHT_TYPE != ABSENT)
        s.scale = times(s.scale, load_weight(sample_of(t) * p.weight_pitch + row, 1));
    if (BY_ROW && BIAS_TYPE != ABSENT) s.bias = load_bias(sample_of(t) * p.bias_pitch + row, 1);
    Pack d = resolved(centred(value, s.mean), s.bare_scale);
    store_y(index, gated(activate(times(d, s.scale) + s.bias), gate_for(index, PACK_SIZE)), PACK_SIZE);
}

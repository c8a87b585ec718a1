// The weight and bias along a row.

#include "common/affine.glsl"
PER_CHANNEL(weight)
PER_CHANNEL(bias)

struct Affine { Pack weight, bias; };

Affine affine_for(Segment s, uint index, uint width) {
    return Affine(WEIGHT_TYPE != ABSENT ? weight_for(s, index, width) : splat(1),
                  BIAS_TYPE != ABSENT ? bias_for(s, index, width) : splat(0));
}

// Scales, shifts, activates and stores centred data.
void finish(uint index, Pack d, Pack scale, Affine affine, uint width) {
    d = times(d, times(scale, affine.weight));
    if (BIAS_TYPE != ABSENT) d += affine.bias;
    store_y(index, activate(d), width);
}

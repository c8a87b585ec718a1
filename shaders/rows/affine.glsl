// The weight and bias along a row.

#include "common/affine.glsl"
PER_CHANNEL(weight)
PER_CHANNEL(bias)

struct Line { Pack weight, bias; };

Line line_for(Segment s, uint index, uint width) {
    return Line(WEIGHT_TYPE != ABSENT ? weight_for(s, index, width) : splat(1),
                BIAS_TYPE != ABSENT ? bias_for(s, index, width) : splat(0));
}

// Scales, shifts and activates centred data.
Pack finished(Pack d, Pack scale, Line line) {
    d = times(d, times(scale, line.weight));
    if (BIAS_TYPE != ABSENT) d += line.bias;
    return activate(d);
}

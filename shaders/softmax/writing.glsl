// Writes a segment's softmax. Needs `vec2 scaling_for(Segment)`.

VIEW_OUTPUT(y, 1, Y_TYPE, Y_VIEW)

void standardize(uint index, Pack value, vec2 by, Affine affine, uint width) {
    Pack d = centred(value, splat(by.x));
    store_y(index, finished(NORM == LOG_SOFTMAX ? d : exponential(d), splat(by.y)), width);
}

#include "rows/streaming.glsl"

// What a norm does with an element once its statistics are known. The traversals load an `Affine`
// with `affine_for`, and hand it to `standardize`; another epilogue gives those three its own meaning.

#include "rows/affine.glsl"
#include "common/sum.glsl"

// `by` is the mean and the scale.
void standardize(uint index, Pack value, vec2 by, Affine affine, uint width) {
    KEEP_SUM(index, value, width);
    finish(index, CENTRED ? centred(value, splat(by.x)) : value, splat(by.y), affine, width);
}

// What a norm does with an element once its statistics are known. The traversals load an `Affine`
// with `affine_for`, and hand it to `standardize`; another epilogue gives these names its own meaning.

#include "rows/affine.glsl"
#include "common/sum.glsl"
#include "common/gate.glsl"

struct Affine { Line line; Pack gate; };

Affine affine_for(Segment s, uint index, uint width) { return Affine(line_for(s, index, width), gate_for(index, width)); }

// Whether all of a segment's packs have the same. AMD's compiler would keep a copy for each, and spill.
const bool STEADY_AFFINE = (ROW_IS_ONE_CHANNEL || SEGMENT_IS_ONE_CHANNEL) && GATE_TYPE == ABSENT;

// `by` is the mean and the scale.
void standardize(uint index, Pack value, vec2 by, Affine affine, uint width) {
#ifdef SERIAL
    affine.gate = gate_for(index, width);  // there, one Affine serves many packs
#endif
    KEEP_SUM(index, value, width);
    Pack d = CENTRED ? centred(value, splat(by.x)) : value;
    Pack y = finished(resolved(d, splat(by.y)), splat(by.y), affine.line);
    store_y(index, gated(y, affine.gate), width);
}

// What softmax does with a score once its row's top and sum are known.
// Needs: softmax/partial.glsl. Gives: `Affine`, `affine_for`, `steady_until` and `write_result`.

VIEW_OUTPUT(y, 1, Y_TYPE, Y_VIEW)

// There is no weight or bias to load.
#define Affine bool
const bool STEADY_AFFINE = false;
Affine affine_for(Segment s, uint index, uint size) { return false; }
uint steady_until(Segment s, uint index, uint end) { return end; }

void write_result(uint index, Pack value, vec2 by, Affine affine, uint size) {
#ifndef ONE_PASS_STAGE  // There, measuring has done this to the held scores already.
    Pack d = centred(value, splat(by.x));
    value = NORM == LOG_SOFTMAX ? d : exponential(d);
#endif
    store_y(index, finished(value, splat(by.y)), size);
}

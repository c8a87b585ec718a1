// What softmax does with a score of a tile once its column's top and sum are known.
// Needs: columns/traversal.glsl and softmax/partial.glsl. Gives: `Scaling`, `my_affine`, `scale_run` and `write_result`.

VIEW_OUTPUT(y, 1, Y_TYPE, Y_VIEW)

struct Scaling { Pack top, by; };

// There is no weight or bias to load.
Scaling my_affine(Tile t) { return Scaling(splat(0), splat(0)); }

void scale_run(inout Scaling s, uint r, vec2 by) {
    ELEMENT(s.top, r) = by.x;
    ELEMENT(s.by, r) = by.y;
}

void write_result(Tile t, uint index, uint row, Pack value, Scaling s) {
    Pack d = centred(value, s.top);
    store_y(index, finished(NORM == LOG_SOFTMAX ? d : exponential(d), s.by), PACK_SIZE);
}

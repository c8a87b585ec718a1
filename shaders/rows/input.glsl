// The values of a row, as a norm's reduction and epilogue see them.

#include "common/input.glsl"
PER_CHANNEL(pre_bias)

Pack load_sum(Segment s, uint index, uint width) {
    Pack value = load_input(index, width);
    return PRE_BIAS_TYPE == ABSENT ? value : plus(value, pre_bias_for(s, index, width));
}

// Whether a pack's values are just the 16-bit elements of four words.
#ifdef FULL
const bool COMPACT = X_TYPE != FLOAT32 && WIDTH == 8 && x_GRAIN == 8 && PRE_BIAS_TYPE == ABSENT && RESIDUAL_TYPE == ABSENT;
#else
const bool COMPACT = X_TYPE != FLOAT32 && WIDTH == 8 && x_GRAIN == 8 && PRE_BIAS_TYPE == ABSENT;
#endif
uvec4 load_compact(uint index) { return words(x_quads[x_place(index) + p.x_at >> 3]); }

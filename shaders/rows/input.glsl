// The values of a row, as a norm's reduction and epilogue see them.

#include "common/input.glsl"
PER_CHANNEL(pre_bias)

Pack value_of(Segment s, Pack value, uint index, uint width) {
    return PRE_BIAS_TYPE == ABSENT ? value : plus(value, pre_bias_for(s, index, width));
}

#define load_sum(s, index, width) value_of(s, load_input(index, width), index, width)

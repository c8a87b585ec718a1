// The values of a row, as a norm's reduction and epilogue see them.

#include "common/input.glsl"
PER_CHANNEL(pre_bias)

Pack load_sum(Segment s, uint index, uint width) {
    Pack value = load_input(index, width);
    return PRE_BIAS_TYPE == ABSENT ? value : plus(value, pre_bias_for(s, index, width));
}

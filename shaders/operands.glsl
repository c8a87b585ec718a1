// The operands of the normalization passes. A shader that writes the result defines APPLIES first.

// Not `readonly`: in place, the outputs are the same memory.
#define MAY_ALIAS

layout(constant_id = 7) const uint X_TYPE = FLOAT32;
layout(constant_id = 8) const uint PRE_BIAS_TYPE = ABSENT;
layout(constant_id = 9) const bool PER_SAMPLE = false;
INPUT(x, 0, X_TYPE, MAY_ALIAS)
INPUT(pre_bias, 2, PRE_BIAS_TYPE, restrict readonly)

#ifdef APPLIES
layout(constant_id = 10) const uint Y_TYPE = FLOAT32;
layout(constant_id = 11) const uint WEIGHT_TYPE = ABSENT;
layout(constant_id = 12) const uint BIAS_TYPE = ABSENT;
OUTPUT(y, 1, Y_TYPE)
INPUT(weight, SLOT(2, 5), WEIGHT_TYPE, restrict readonly)
INPUT(bias, SLOT(2, 6), BIAS_TYPE, restrict readonly)
#include "activation.glsl"
#endif

#if defined(FULL) && !defined(NO_RESIDUAL)
layout(constant_id = 13) const uint RESIDUAL_TYPE = ABSENT;
layout(constant_id = 14) const bool REPEATED_RESIDUAL = false;
INPUT(residual, 4, RESIDUAL_TYPE, MAY_ALIAS)

Pack load_input(uint index, uint width) {
    Pack s = load_x(index, width);
    if (RESIDUAL_TYPE != ABSENT)
        s += load_residual(REPEATED_RESIDUAL ? index % p.period : index, width);
    return s;
}
#else
#define load_input load_x
#endif

#if defined(FULL) && defined(APPLIES) && !defined(NO_RESIDUAL)
layout(constant_id = 15) const uint SUM_TYPE = ABSENT;
OUTPUT(sum, 7, SUM_TYPE)
#define KEEP_SUM(index, s, width) if (SUM_TYPE != ABSENT) store_sum(index, s, width)
#else
#define KEEP_SUM(index, s, width)
#endif

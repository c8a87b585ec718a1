// What a norm measures: x, a residual where there is a binding for it, and a per-channel pre_bias.
// Needs: INPUT_PUSH. Gives: `load_input` and `load_pre_bias`.

// A norm has no room for the views' last two numbers. They take these places if both operands are absent.
#define view_4 residual_at
#define view_5 sum_at

layout(constant_id = 7) const uint X_TYPE = FLOAT32;
layout(constant_id = 8) const uint PRE_BIAS_TYPE = ABSENT;
VIEW_INPUT(x, 0, X_TYPE, MAY_ALIAS, X_VIEW)
INPUT(pre_bias, 2, PRE_BIAS_TYPE, restrict readonly)

#ifdef FULL
layout(constant_id = 13) const uint RESIDUAL_TYPE = ABSENT;
VIEW_INPUT(residual, 3, RESIDUAL_TYPE, MAY_ALIAS, RESIDUAL_VIEW)

Pack load_input(uint index, uint size) {
    Pack s = load_x(index, size);
    if (RESIDUAL_TYPE != ABSENT) s += load_residual(index, size);
    return s;
}
#else
#define load_input load_x
#endif

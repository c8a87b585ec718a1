// The fused activations. NaN stays NaN, which min and max do not promise.
// Needs p.activation_a and p.activation_b.

layout(constant_id = 3) const uint ACTIVATION = IDENTITY;

const float LOG2_E = 1.4426950408889634;
// Some drivers turn an overflow of exp or tanh into NaN; 1 / 2^120 is still a normal number.
const float MAX_EXPONENT = 120.0;

// 1 / (1 + 2^t)
vec4 logistic(vec4 t) { return 1.0 / (1.0 + exp2(clamp(t, -MAX_EXPONENT, MAX_EXPONENT))); }

// The normal distribution's tail by Abramowitz and Stegun's 7.1.26: within 1e-7.
vec4 gelu(vec4 x) {
    vec4 size = min(abs(x), 12.0);
    vec4 t = 1.0 / (1.0 + 0.2316418883 * size);
    vec4 series = (((0.5307027145 * t - 0.7265760135) * t + 0.7107068705) * t - 0.142248368) * t
                + 0.127414796;
    vec4 tail = size * series * t * exp2(size * size * (-0.5 * LOG2_E));
    return mix(x, vec4(0), lessThan(x, vec4(0))) - tail;
}

vec4 activate(vec4 x) {
    if (ACTIVATION == RELU) x = mix(x, vec4(0), lessThan(x, vec4(0)));
    if (ACTIVATION == SILU) x *= logistic(x * -LOG2_E);
    if (ACTIVATION == GELU) x = gelu(x);
    if (ACTIVATION == GELU_TANH) x *= logistic(x * (-2.302208198 - 0.1029432396 * x * x));
    if (ACTIVATION == SIGMOID) x = mix(logistic(x * -LOG2_E), x, isnan(x));
    if (ACTIVATION == TANH) x = mix(2.0 * logistic(x * (-2.0 * LOG2_E)) - 1.0, x, isnan(x));
    if (ACTIVATION == HARDSWISH) x *= clamp(x * (1.0 / 6.0) + 0.5, 0.0, 1.0);
    if (ACTIVATION == LEAKY_RELU) x = mix(x, x * p.activation_a, lessThan(x, vec4(0)));
    if (ACTIVATION == CLIP) {
        x = mix(x, vec4(p.activation_a), lessThan(x, vec4(p.activation_a)));
        x = mix(x, vec4(p.activation_b), greaterThan(x, vec4(p.activation_b)));
    }
    return x;
}

Pack activate(Pack x) {
    x[0] = activate(x[0]);
    if (WIDTH == 8) x[1] = activate(x[1]);
    return x;
}

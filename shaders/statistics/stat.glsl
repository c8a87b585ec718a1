// Statistics of part of a group, and how parts merge. Never E[x^2] - mean^2.

layout(constant_id = 4) const uint NORM = STANDARD;
const bool CENTRED = NORM == STANDARD;

// The mean is high + low, so that merging keeps the variance of data far from zero.
// `spread` is the mean of deviation(): a sum would overflow sooner.
struct Stat { float count, high, low, spread; };
const Stat NOTHING = Stat(0, 0, 0, 0);

Pack deviation(Pack d) { return NORM == L1 ? Pack(abs(d[0]), abs(d[1])) : times(d, d); }

// Moves what fits from low to high. A driver that reassociates leaves low 0, which is still valid.
Stat settled(Stat s) {
    precise float high = s.high + s.low;
    precise float low = s.low - (high - s.high);
    return Stat(s.count, high, low, s.spread);
}

float offset_from(Stat s, float origin) {
    precise float offset = (s.high - origin) + s.low;
    return offset;
}

Stat merged(Stat a, Stat b) {
    float count = a.count + b.count;
    float share = b.count / count;
    float apart = offset_from(b, a.high) - a.low;
    float spread = a.spread + share * ((b.spread - a.spread) + apart * apart * (a.count / count));
    Stat both = settled(Stat(count, a.high, a.low + apart * share, spread));
    return a.count == 0 ? b : b.count == 0 ? a : both;
}

// What the centred data is multiplied by.
float inverse_scale(Stat s, float eps) {
    if (NORM == L2 || NORM == L1) {
        float norm = NORM == L2 ? sqrt(s.spread) * sqrt(s.count) : s.spread * s.count;
        return 1.0 / (is_nan(vec4(norm)).x ? norm : max(norm, eps));
    }
    return inversesqrt(s.spread + eps);
}

vec2 mean_and_scale(Stat stat, float eps) { return vec2(stat.high, inverse_scale(stat, eps)); }

// The variance about the corrected mean; rounding must not take it below zero.
Stat corrected(float count, float estimate, float mean_deviation, float mean_square) {
    float spread = mean_square - mean_deviation * mean_deviation;
    return settled(Stat(count, estimate, mean_deviation, positive_part(vec4(spread)).x));
}

#define STATS_INPUT(name, slot) \
    layout(binding = slot) restrict readonly buffer name##4 { vec4 name##_quads[]; }; \
    Stat load_##name(uint index) { \
        vec4 s = name##_quads[index + p.name##_at]; \
        return Stat(s.x, s.y, s.z, s.w); \
    }

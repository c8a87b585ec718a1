// Softmax's statistics of part of a row, and how parts merge. A partial is (top, sum): the largest
// score, and the sum of exp(score - top). A team's round 0 finds the first, and round 1 the second.

#define JOINED(a, b, round) (round == 0 ? max(a, b) : (a) + (b))
#include "common/team.glsl"

layout(constant_id = 4) const uint NORM = SOFTMAX;
layout(constant_id = 10) const uint Y_TYPE = FLOAT32;

// The least top. With nothing but -inf in a row, its scores less this are -inf, and not NaN.
const float LOWEST = -3.40282347e38;
const float LOG2_E = 1.4426950408889634;

// exp(d) for d <= 0, and 0 for NaN. Rounding d * LOG2_E would take a third of float32's bound,
// so there the larger part of that factor, 1, is applied on its own.
vec4 exponential(vec4 d) {
    d = max(d, -200.0);
    if (Y_TYPE != FLOAT32 || NORM == LOG_SOFTMAX) return exp2(d * LOG2_E);
    precise vec4 whole = exp2(d) * exp2(d * (LOG2_E - 1.0));
    return whole;
}

Pack exponential(Pack d) { return Pack(exponential(d[0]), WIDTH == 8 ? exponential(d[1]) : d[1]); }

// `distances` is the sum of the arguments of those exponentials. It is NaN if any is.
float checked(float sum, float distances) { return is_nan(vec4(distances)).x ? distances : sum; }

float sum_under(vec2 part, float top) { return part.y * exponential(vec4(part.x - top)).x; }

vec2 merged(vec2 a, vec2 b) {
    float top = max(a.x, b.x);
    return vec2(top, sum_under(a, top) + sum_under(b, top));
}

vec2 team_merge(vec2 mine) {
#ifdef SERIAL
    return mine;
#else
    float top = team_sum(mine.xx, 0).x;
    return vec2(top, team_sum(vec2(sum_under(mine, top)), 1).x);
#endif
}

// What turns an exponential, or for the logarithm a score less the top, into the result.
vec4 finisher(vec4 sum) {
    bvec4 spoiled = bvec4(uvec4(is_nan(sum)) | uvec4(equal(sum, vec4(0))));
    return mix(NORM == LOG_SOFTMAX ? log(sum) : 1.0 / sum, vec4(NOT_A_NUMBER), spoiled);
}

Pack finished(Pack value, Pack by) { return NORM == LOG_SOFTMAX ? value - by : times(value, by); }

// Declares `vec2 merge_parts(first, count)`.
#define PARTIALS_INPUT(name, slot) \
    layout(binding = slot) restrict readonly buffer name##4 { vec4 name##_quads[]; }; \
    vec2 merge_parts(uint first, uint count) { \
        vec2 mine = vec2(LOWEST, 0); \
        first += p.name##_at; \
        for (uint i = MEMBER; i < count; i += TEAM) mine.x = max(mine.x, name##_quads[first + i].x); \
        for (uint i = MEMBER; i < count; i += TEAM) mine.y += sum_under(name##_quads[first + i].xy, mine.x); \
        return team_merge(mine); \
    }

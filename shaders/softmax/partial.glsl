// Softmax's statistics of part of a group, and how they merge. A partial is the largest score, and the
// sum of exp(score - top) as (rest, ties). The logarithm counts the scores that equal the top apart,
// since 1 + rest would lose a small rest.
// Needs: softmax/joining.glsl and common/team.glsl; `partial_at` if `merge_partials` is called.
// Gives: `Partial`, NOTHING, `merged`, `merge_partials`, `scaling_of` and PARTIALS_INPUT.

layout(constant_id = 4) const uint NORM = SOFTMAX;
layout(constant_id = 10) const uint Y_TYPE = FLOAT32;

// The least top. With nothing but -inf in a row, its scores less this are -inf, and not NaN.
const float LOWEST = -3.40282347e38;
const float LOG2_E = 1.4426950408889634;

#define Partial vec3
const Partial NOTHING = vec3(LOWEST, 0, 0);

// exp(d) for d <= 0, and 0 for NaN. Rounding d * LOG2_E would take a third of float32's bound,
// so there the larger part of that factor, 1, is applied on its own.
vec4 exponential(vec4 d) {
    d = max(d, -200.0);
    if (Y_TYPE != FLOAT32 || NORM == LOG_SOFTMAX) return exp2(d * LOG2_E);
    precise vec4 whole = exp2(d) * exp2(d * (LOG2_E - 1.0));
    return whole;
}

Pack exponential(Pack d) { return Pack(exponential(d[0]), PACK_SIZE == 8 ? exponential(d[1]) : d[1]); }

vec4 ties_of(vec4 d) { return NORM == LOG_SOFTMAX ? vec4(equal(d, vec4(0))) : vec4(0); }
vec4 rest_of(vec4 d, vec4 e) { return NORM == LOG_SOFTMAX ? mix(e, vec4(0), equal(d, vec4(0))) : e; }

// Of the distances from the top, and their exponentials.
vec2 sum_of(Pack d, Pack e) {
    return vec2(total(Pack(rest_of(d[0], e[0]), rest_of(d[1], e[1]))), total(Pack(ties_of(d[0]), ties_of(d[1]))));
}
vec2 sum_of(float d, float e) { return vec2(rest_of(vec4(d), vec4(e)).x, ties_of(vec4(d)).x); }

// `distances` is the sum of the arguments of those exponentials. It is NaN if any is.
vec2 checked(vec2 sum, float distances) { return vec2(is_nan(vec4(distances)).x ? distances : sum.x, sum.y); }

vec2 sum_under(vec3 part, float top) {
    if (NORM == LOG_SOFTMAX && part.x == top) return part.yz;
    return vec2((NORM == LOG_SOFTMAX ? part.y + part.z : part.y) * exponential(vec4(part.x - top)).x, 0);
}

vec3 merged(vec3 a, vec3 b) {
    float top = max(a.x, b.x);
    return vec3(top, sum_under(a, top) + sum_under(b, top));
}

vec3 team_merge(vec3 mine) {
#if defined(SERIAL) || defined(ABREAST)
    return mine;
#else
    float top = team_sum(mine.x, 0);
    return vec3(top, team_sum(sum_under(mine, top), 1));
#endif
}

// An exchange sends the partial as it is.
vec3 to_send(Partial partial) { return partial; }
Partial received(vec3 words, float count) { return words; }
Partial merge_received(Partial mine, float origin, float count) { return team_merge(mine); }

// What turns an exponential, or for the logarithm a score less the top, into the result.
vec4 finisher(vec4 rest, vec4 ties) {
    vec4 by = 1.0 / rest, sum = rest;
    if (NORM == LOG_SOFTMAX) {
        precise vec4 r = rest + (ties - 1.0);
        vec4 series = r * (1.0 - r * (0.5 - r * (1.0 / 3.0 - r * 0.25)));
        sum += ties;
        by = mix(log(sum), series, lessThan(r, vec4(1.0 / 16)));
    }
    return mix(by, vec4(NOT_A_NUMBER), bvec4(uvec4(is_nan(sum)) | uvec4(equal(sum, vec4(0)))));
}
float finisher(vec2 sum) { return finisher(sum.xxxx, sum.yyyy).x; }

// What the elements of a row with that partial are written with.
vec2 scaling_of(vec3 row) { return vec2(row.x, finisher(row.yz)); }

Pack finished(Pack value, Pack by) { return NORM == LOG_SOFTMAX ? centred(value, by) : times(value, by); }

Partial partial_at(uint index);

// Merges the `count` partials from index `first`.
Partial merge_partials(uint first, uint count) {
    Partial mine = NOTHING;
    for (uint i = MEMBER; i < count; i += TEAM) mine.x = max(mine.x, partial_at(first + i).x);
    for (uint i = MEMBER; i < count; i += TEAM) mine.yz += sum_under(partial_at(first + i), mine.x);
    return team_merge(mine);
}

#define PARTIALS_INPUT(name, slot) \
    layout(binding = slot) restrict readonly buffer name##4 { vec4 name##_quads[]; }; \
    Partial load_##name(uint index) { return name##_quads[index + p.name##_at].xyz; }

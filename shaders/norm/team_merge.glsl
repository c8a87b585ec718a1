// Merges a norm's partials across a team, in a fixed order. It uses both rounds of `team_sum`.
// Needs: norm/partial.glsl, and `partial_at` if `merge_partials` is called.
// Gives: `team_merge`, `merge_partials`, and the three functions of an exchange.

// `origin` is the same for all members; one near the data keeps the mean's estimate close.
// If the caller has `counted` the elements, the first round is half the work.
Partial team_merge(Partial mine, float origin, bool counted, float count) {
#if defined(SERIAL) || defined(ABREAST)
    return mine;
#else
    vec2 first = vec2(CENTRED ? mine.count * offset_from(mine, origin) : 0, counted ? 0 : mine.count);
    if (CENTRED || !counted) first = team_sum(first, 0, !counted);
    if (!counted) count = first.y;
    float share = 1.0 / max(count, 1);
    float estimate = CENTRED ? origin + first.x * share : 0;
    float apart = mine.count == 0 ? 0 : offset_from(mine, estimate);
    if (ZOOMS) {
        vec2 both = team_sum(mine.count * share * (both_spreads(mine) + both_squares(apart)), 1);
        return corrected(count, estimate, CENTRED ? team_sum(mine.count * share * apart, 0) : 0, both);
    }
    vec2 second = team_sum(mine.count * share * vec2(mine.spread + apart * apart, apart), 1, CENTRED);
    return corrected(count, estimate, CENTRED ? second.y : 0, second.x);
#endif
}

Partial partial_at(uint index);

// Merges the `count` partials from index `first`.
Partial merge_partials(uint first, uint count) {
    float origin = partial_at(first).high;
    Partial mine = partial_at(first + min(MEMBER, count - 1));
    if (MEMBER >= count) mine = NOTHING;
    for (uint i = MEMBER + TEAM; i < count; i += TEAM) mine = merged(mine, partial_at(first + i));
    return team_merge(mine, origin, false, 0);
}

// An exchange sends three words. The receiver knows the count.
vec3 to_send(Partial s) { return vec3(s.high, s.low, s.spread); }
Partial received(vec3 words, float count) { return Partial(count, words.x, words.y, words.z); }
Partial merge_received(Partial mine, float origin, float count) { return team_merge(mine, origin, true, count); }

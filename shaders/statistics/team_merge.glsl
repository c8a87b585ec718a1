// Merges the members' statistics in a fixed order. Uses both rounds of team_sum.
// `origin` is near the data and the same for all members; it keeps a constant group exact.
Stat team_merge(Stat mine, float origin) {
#ifdef SERIAL
    return mine;
#else
    vec2 first = team_sum(mine.count * vec2(1, CENTRED ? offset_from(mine, origin) : 0), 0);
    float share = 1.0 / max(first.x, 1);
    float estimate = CENTRED ? origin + first.y * share : 0;
    float apart = mine.count == 0 ? 0 : offset_from(mine, estimate);
    vec2 second = team_sum(mine.count * share * vec2(apart, mine.spread + apart * apart), 1);
    return corrected(first.x, estimate, second.x, second.y);
#endif
}

#ifdef PARTS
// Merges the `count` partials from index `first`.
Stat merge_parts(uint first, uint count) {
    float origin = PARTS(first).high;
    Stat mine = PARTS(first + min(MEMBER, count - 1));
    if (MEMBER >= count) mine = NOTHING;
    for (uint i = MEMBER + TEAM; i < count; i += TEAM) mine = merged(mine, PARTS(first + i));
    return team_merge(mine, origin);
}
#endif

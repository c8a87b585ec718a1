// A team's statistics of its segment, of any length. Each member takes PACKS packs at a time:
// their mean about one of their own values, then their deviations, then a merge.

Stat measure(Segment s) {
    Stat mine = NOTHING;
    for (uint first = MEMBER; first < s.packs; first += PACKS * TEAM) {
        Pack held[PACKS];
        [[unroll]] for (uint k = 0; k < PACKS; k++)
            if (k == 0 || first + k * TEAM < s.packs)
                held[k] = load_sum(s, s.body + (first + k * TEAM) * WIDTH, WIDTH);

        Stat block = NOTHING;
        block.count = min(PACKS, (s.packs - first + TEAM - 1) / TEAM) * WIDTH;
        if (CENTRED) {
            block.high = held[0][0].x;
            [[unroll]] for (uint k = 0; k < PACKS; k++)
                if (k == 0 || first + k * TEAM < s.packs) {
                    held[k] = centred(held[k], splat(block.high));
                    block.low += total(held[k]);
                }
            block.low /= block.count;
        }
        [[unroll]] for (uint k = 0; k < PACKS; k++)
            if (k == 0 || first + k * TEAM < s.packs)
                block.spread += total(deviation(held[k] - splat(block.low)));
        block.spread /= block.count;
        mine = merged(mine, settled(block));
    }
    if (RAGGED) {
        for (uint edge = MEMBER; edge < s.edges; edge += TEAM) {
            Pack value = load_sum(s, edge_index(s, edge), 1);
            mine = merged(mine, CENTRED ? Stat(1, value[0].x, 0, 0) : Stat(1, 0, 0, deviation(value)[0].x));
        }
    }
    float origin = CENTRED ? load_sum(s, min(s.body, s.start + p.row_length - 1), 1)[0].x : 0;
    return team_merge(mine, origin);
}

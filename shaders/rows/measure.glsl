// A team's statistics of its segment, of any length.

#ifdef SERIAL
#define RUN WIDTH
#include "statistics/welford.glsl"

// Software drivers optimize little, so these are plain loops.
Stat measure_packs(Segment s) {
    Lanes lanes = no_lanes(s.packs > 0 ? load_sum(s, s.body, WIDTH) : splat(0));
    for (uint index = s.body, end = s.body + s.packs * WIDTH; index < end; settle(lanes)) {
        for (uint until = min(index + SETTLING_COUNT * WIDTH, end); index < until; index += WIDTH)
            take(lanes, load_sum(s, index, WIDTH), 1);
    }
    return run_of(lanes, 0);
}
#else
// Each member takes PACKS packs at a time: their mean about one of their own values, then their
// deviations, then a merge.
Stat measure_packs(Segment s) {
    Stat mine = NOTHING;
    for (uint first = MEMBER; first < s.packs; first += PACKS * TEAM) {
        Pack held[PACKS];
        [[unroll]] for (uint k = 0; k < PACKS; k++)
            held[k] = load_sum(s, pack_index(s, first + k * TEAM), WIDTH);

        Stat block = NOTHING;
        block.count = min(PACKS, (s.packs - first + TEAM - 1) / TEAM) * WIDTH;
        if (CENTRED) {
            block.high = held[0][0].x;
            [[unroll]] for (uint k = 0; k < PACKS; k++) {
                held[k] = centred(held[k], splat(block.high));
                block.low += only_if(first + k * TEAM < s.packs, total(held[k]));
            }
            block.low /= block.count;
        }
        [[unroll]] for (uint k = 0; k < PACKS; k++) {
            Pack d = held[k] - splat(block.low);
            block.spread += only_if(first + k * TEAM < s.packs, total(deviation(d)));
        }
        block.spread /= block.count;
        mine = merged(mine, settled(block));
    }
    return mine;
}
#endif

Stat measure(Segment s) {
    float origin = CENTRED ? load_sum(s, min(s.body, s.start + p.row_length - 1), 1)[0].x : 0;
    Stat mine = measure_packs(s);
    if (RAGGED) {
        for (uint edge = MEMBER; edge < s.edges; edge += TEAM) {
            Pack value = load_sum(s, edge_index(s, edge), 1);
            mine = merged(mine, CENTRED ? Stat(1, value[0].x, 0, 0) : Stat(1, 0, 0, deviation(value)[0].x));
        }
    }
    return team_merge(mine, origin);
}

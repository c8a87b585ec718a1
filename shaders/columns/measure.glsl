// The statistics of each invocation's runs, posted where a team can merge them.
// Needs ONE_ROUND: whether a slab has at most PACKS sweeps.

#include "statistics/lanes.glsl"

Stat measured[RUNS];

void measure_runs(Tile t, Pack pre_bias) {
    Lanes lanes = no_lanes(splat(0));
    for (uint index = t.index; index < t.end; index += PACKS * t.step) {
        hold(t, index, pre_bias);
        uint count = uint(lanes.count);
        if (index == t.index) lanes = no_lanes(held[0]);
        else if (count == max(PACKS, FIRST_SETTLING) || count % SETTLING_COUNT == 0) settle(lanes);
        [[unroll]] for (uint k = 0; k < PACKS; k++) take(lanes, held[k], float(index + k * t.step < t.end));
        if (ONE_ROUND) break;
    }
    [[unroll]] for (uint r = 0; r < RUNS; r++) measured[r] = run_of(lanes, r * RUN);
}

#ifndef SERIAL
// Team c merges cell c. Teams beyond the last cell merge that one again, to no effect.
uint my_cell(Tile t) { return min(TEAM_NUMBER, t.columns / p.cell_width - 1); }

shared Stat board[MEASURE ? WORKGROUP * RUNS : 1];

// Puts each cell's runs next to each other on the board, and returns how many a cell has.
uint post_runs(Tile t, Pack pre_bias) {
    uint count = p.sweep_rows * p.cell_width / RUN;
    measure_runs(t, pre_bias);
    if (t.row < p.sweep_rows) {
        [[unroll]] for (uint r = 0; r < RUNS; r++) board[runs[r].x * count + runs[r].y] = measured[r];
    }
    barrier();
    return count;
}
#endif

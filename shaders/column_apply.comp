#version 450
#extension GL_GOOGLE_include_directive : require
// Normalizes a tile of channels-last x. The statistics come from the groups' partials or, with
// MEASURE, from a first reading of the tile, which then holds whole groups.
#define APPLIES
#include "common.glsl"
layout(constant_id = 32) const bool MEASURE = false;
layout(constant_id = 33) const bool MERGE = false;
// Weight and bias vary down the rows instead: a layer norm over the channels of NCHW memory.
layout(constant_id = 34) const bool BY_ROW = false;
#include "columns.glsl"
STATS_INPUT(stats, 3)
PER_CHANNEL(weight, WEIGHT_TYPE, 1)
PER_CHANNEL(bias, BIAS_TYPE, 0)

uint group_of(Tile t, uint cell) {
    return (t.batch * p.width + t.column + cell * p.cell_width) / p.group_width;
}

vec2 mean_and_scale(Stat stat) { return vec2(stat.high, inverse_scale(stat, p.eps)); }

#ifndef SERIAL
Stat part(uint index) { return MEASURE ? board[index] : load_stats(index); }
#define PARTS part
#include "team_merge.glsl"

shared vec2 cells[WORKGROUP / TEAM];

void share_cells(Tile t, Pack pre_bias) {
    uint cell = my_cell(t), count = MEASURE ? post_runs(t, pre_bias) : p.parts;
    Stat stat = merge_parts((MEASURE ? cell : group_of(t, cell)) * count, count);
    if (MEMBER == 0) cells[TEAM_NUMBER] = mean_and_scale(stat);
    barrier();
}
#endif

vec2 for_run(Tile t, uint r) {
#ifdef SERIAL
    if (MEASURE) return mean_and_scale(measured[r]);
#else
    if (MEASURE || MERGE) return cells[runs[r].x];
#endif
    return mean_and_scale(load_stats(group_of(t, runs[r].x)));
}

void main() {
#ifdef SERIAL
    if (TILE >= p.end) return;
#endif
    Tile t = my_tile();
    find_runs(t);
    Pack pre_bias = my_pre_bias(t), mean = splat(0);
    Pack scale = BY_ROW ? splat(1) : my_weight(t), bias = BY_ROW ? splat(0) : my_bias(t);
    // The first loads are under way while the statistics arrive.
    if (!MEASURE && t.index < t.end) hold(t, t.index, pre_bias);
#ifdef SERIAL
    if (MEASURE) measure_runs(t, pre_bias);
#else
    if (MEASURE || MERGE) share_cells(t, pre_bias);
#endif
    if (t.index >= t.end) return;

    [[unroll]] for (uint r = 0; r < RUNS; r++) {
        vec2 run = for_run(t, r);
        [[unroll]] for (uint i = r * RUN; i < (r + 1) * RUN; i++) {
            LANE(mean, i) = run.x;
            LANE(scale, i) *= run.y;
        }
    }
    uint row = t.slab * p.slab_rows + t.row;
    for (uint index = t.index; index < t.end; index += PACKS * t.step) {
        if (MEASURE || index != t.index) hold(t, index, pre_bias);
        [[unroll]] for (uint k = 0; k < PACKS; k++) {
            uint at = index + k * t.step;
            if (at < t.end) {
                KEEP_SUM(at, held[k], WIDTH);
                Pack factor = scale;
                if (BY_ROW && WEIGHT_TYPE != ABSENT)
                    factor = times(scale, load_weight(t.sample_index * p.weight_pitch + row, 1));
                if (BY_ROW && BIAS_TYPE != ABSENT) bias = load_bias(t.sample_index * p.bias_pitch + row, 1);
                store_y(at, activate(times(centred(held[k], mean), factor) + bias), WIDTH);
            }
            row += p.sweep_rows;
        }
    }
}

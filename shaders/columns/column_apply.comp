#version 450
#extension GL_GOOGLE_include_directive : require
// Normalizes a tile of channels-last x. The statistics come from the groups' partials or, with
// MEASURE, from a first reading of the tile, which then holds whole groups.
#include "common/start.glsl"

layout(push_constant) uniform Push {
    COLUMN_PUSH INPUT_PUSH AFFINE_PUSH
    uint sum_at, gate_at, stats_at, parts, group_width;
} p;

layout(constant_id = 32) const bool MEASURE = false;
layout(constant_id = 33) const bool MERGE = false;

const bool ONE_ROUND = false;
#include "columns/traversal.glsl"
#include "columns/input.glsl"
#include "statistics/stat.glsl"
#include "columns/measure.glsl"
#include "columns/epilogue.glsl"
STATS_INPUT(stats, SLOT(3, 7))

uint group_of(Tile t, uint cell) {
    return (t.batch * p.width + t.column + cell * p.cell_width) / p.group_width;
}

#ifndef SERIAL
Stat part(uint index) { return MEASURE ? board[index] : load_stats(index); }
#define PARTS part
#include "statistics/team_merge.glsl"

shared vec2 cells[WORKGROUP / TEAM];

void share_cells(Tile t, Pack pre_bias) {
    uint cell = my_cell(t), count = MEASURE ? post_runs(t, pre_bias) : p.parts;
    Stat stat = merge_parts((MEASURE ? cell : group_of(t, cell)) * count, count);
    if (MEMBER == 0) cells[TEAM_NUMBER] = mean_and_scale(stat, p.eps);
    barrier();
}
#endif

vec2 for_run(Tile t, uint r) {
#ifdef SERIAL
    if (MEASURE) return mean_and_scale(measured[r], p.eps);
#else
    if (MEASURE || MERGE) return cells[runs[r].x];
#endif
    return mean_and_scale(load_stats(group_of(t, runs[r].x)), p.eps);
}

void main() {
#ifdef SERIAL
    if (TILE >= p.end) return;
#endif
    Tile t = my_tile();
    find_runs(t);
    Pack pre_bias = my_pre_bias(t);
    Scaling scaling = my_affine(t);
    // The first loads are under way while the statistics arrive.
    if (!MEASURE && t.index < t.end) hold(t, t.index, pre_bias);
#ifdef SERIAL
    if (MEASURE) measure_runs(t, pre_bias);
#else
    if (MEASURE || MERGE) share_cells(t, pre_bias);
#endif
    if (t.index >= t.end) return;

    [[unroll]] for (uint r = 0; r < RUNS; r++) scale_run(scaling, r, for_run(t, r));
    uint row = t.slab * p.slab_rows + t.row;
    for (uint index = t.index; index < t.end; index += PACKS * t.step) {
        if (MEASURE || index != t.index) hold(t, index, pre_bias);
        [[unroll]] for (uint k = 0; k < PACKS; k++) {
            uint at = index + k * t.step;
            if (at < t.end) standardize(t, at, row, held[k], scaling);
            row += p.sweep_rows;
        }
    }
}

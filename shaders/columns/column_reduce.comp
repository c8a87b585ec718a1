#version 450
#extension GL_GOOGLE_include_directive : require
// Reads channels-last x and writes one partial for each cell of each slab; a group's partials are
// neighbours. One workgroup to a tile, or one invocation when serial.
#include "common/start.glsl"

layout(push_constant) uniform Push { COLUMN_PUSH INPUT_PUSH PUBLISH_PUSH } p;

const bool MEASURE = true, ONE_ROUND = false;
#include "columns/traversal.glsl"
#include "columns/input.glsl"
#include "statistics/stat.glsl"
#include "columns/measure.glsl"
#define STATS_SLOT SLOT(3, 4)
#define VAR_SLOT 1
#include "statistics/publish.glsl"
#ifndef SERIAL
#define PARTS(index) board[index]
#include "statistics/team_merge.glsl"
#endif

void publish_cell(Tile t, uint cell, Stat stat) {
    publish(((t.batch * p.width + t.column) / p.cell_width + cell) * p.slabs + t.slab, stat);
}

void main() {
#ifdef SERIAL
    if (TILE >= p.end) return;
    Tile t = my_tile();
    measure_runs(t, my_pre_bias(t));
    [[unroll]] for (uint r = 0; r < RUNS; r++) publish_cell(t, r, measured[r]);
#else
    Tile t = my_tile();
    find_runs(t);
    uint count = post_runs(t, my_pre_bias(t)), cell = my_cell(t);
    Stat stat = merge_parts(cell * count, count);
    if (MEMBER == 0 && cell == TEAM_NUMBER) publish_cell(t, cell, stat);
#endif
}

#version 450
#extension GL_GOOGLE_include_directive : require
// Reads channels-last x and writes one partial for each cell of each slab; a group's partials are
// neighbours. One workgroup to a tile, or one invocation when serial.
#include "common/start.glsl"

const bool MEASURE = true;

#define COLUMNS
#define REDUCE_STAGE
#define STAGE_PUSH COLUMN_PUSH VALUES_PUSH PUBLISH_PUSH
#include "reductions/chosen.glsl"
#include "columns/board.glsl"

#ifndef SERIAL
Partial partial_at(uint index) { return board[index]; }
#endif

void publish_cell(Tile t, uint cell, Partial partial) {
    publish(((t.batch * p.width + t.column) / p.cell_width + cell) * slabs + t.slab, partial);
}

void main() {
#ifdef SERIAL
    if (TILE >= p.end) return;
    Tile t = my_tile();
    measure_runs(t, column_operands(t));
    [[unroll]] for (uint r = 0; r < RUNS; r++) publish_cell(t, r, measured[r]);
#else
    Tile t = my_tile();
    find_runs(t);
    uint count = post_runs(t, column_operands(t)), cell = my_cell(t);
    Partial partial = merge_partials(cell * count, count);
    if (MEMBER == 0 && cell == TEAM_NUMBER) publish_cell(t, cell, partial);
#endif
}

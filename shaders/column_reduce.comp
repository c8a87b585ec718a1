#version 450
#extension GL_GOOGLE_include_directive : require
// Reads channels-last x and writes one partial for each cell of each slab; a group's partials are
// neighbours. One workgroup to a tile, or one invocation when serial.
#include "common.glsl"
#include "columns.glsl"
#define STATS_SLOT 3
#define VAR_SLOT 1
#include "publish.glsl"

void publish_cell(Tile t, uint place, Stat stat) {
    publish((t.batch * p.width + t.column + place) / p.cell_width * p.slabs + t.slab, stat);
}

void main() {
#ifdef SERIAL
    if (UNIT >= p.end) return;
    Tile t = my_tile();
    measure_lanes(t, my_pre_bias(t));
    [[unroll]] for (uint i = 0; i < WIDTH; i++) publish_cell(t, i, lanes[i]);
#else
    Tile t = my_tile();
    measure_cells(t, my_pre_bias(t));
    if (HELPER == 0 && CELL * p.cell_width < t.columns)
        publish_cell(t, CELL * p.cell_width, board[INVOCATION]);
#endif
}

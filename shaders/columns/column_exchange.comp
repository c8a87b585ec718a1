#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require
// Normalizes channels-last x in one dispatch, as rows/row_exchange.comp does rows. A tile holds whole
// groups, the slabs of one strip of columns follow each other, and a slab is one round of loads.
#include "common/start.glsl"

const bool MEASURE = true;

#define COLUMNS
#define EXCHANGE_STAGE
#define STAGE_PUSH COLUMN_PUSH VALUES_PUSH EPILOGUE_PUSH uint zeros_at, lag;
#include "reductions/chosen.glsl"
#include "columns/board.glsl"
#include "reductions/exchange.glsl"

Partial partial_at(uint index) { return board[index]; }

bool is_live(uint unit) { return unit - p.first < p.end - p.first; }

Tile tile_at(uint unit) {
    uint strip = (is_live(unit) ? unit : p.first) / slabs, batch = strip / tiles;
    Tile t = tile_of(batch, is_live(unit) ? unit - strip * slabs : 0, strip - batch * tiles);
    if (!is_live(unit)) t.end = 0;
    return t;
}

Partial measure_unit(uint unit) {
    Tile t = tile_at(unit);
    uint count = post_runs(t, column_operands(t));
    return merge_partials(my_cell(t) * count, count);
}

float elements_of(uint slab) { return min(p.slab_rows, p.height - slab * p.slab_rows) * p.cell_width; }

shared vec2 cells[WORKGROUP / TEAM];

void main() {
    uint unit = TILE - p.lag;
    Tile t = tile_at(unit);
    find_runs(t);
    Partial mine = exchanged(TILE, unit - t.slab, is_live(unit) ? slabs : 0);
    Scaling scaling = my_affine(t);
    Partial partial = merge_received(mine, leading[TEAM_NUMBER], p.height * p.cell_width);
    if (MEMBER == 0) cells[TEAM_NUMBER] = scaling_of(partial);
    if ((p.lag != 0 || fell_back) && t.index < t.end) hold(t, t.index, column_operands(t));
    barrier();
    if (t.index >= t.end) return;

    [[unroll]] for (uint r = 0; r < RUNS; r++) scale_run(scaling, r, cells[runs[r].x]);
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        uint at = t.index + k * t.step;
        if (at < t.end) write_result(t, at, t.slab * p.slab_rows + t.row + k * p.sweep_rows, held[k], scaling);
    }
}

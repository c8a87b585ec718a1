#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require
// Normalizes channels-last x in one dispatch, as rows/row_exchange.comp does rows. A tile holds whole
// groups, the slabs of one strip of columns follow each other, and a slab is one round of loads.
#include "common/start.glsl"

layout(push_constant) uniform Push { COLUMN_PUSH INPUT_PUSH AFFINE_PUSH uint sum_at, gate_at, zeros_at, lag; } p;

const bool MEASURE = true, ONE_ROUND = true;
#include "columns/traversal.glsl"
#include "columns/input.glsl"
#include "statistics/stat.glsl"
#include "columns/measure.glsl"
#include "columns/epilogue.glsl"
#define PARTS(index) board[index]
#include "statistics/team_merge.glsl"

bool is_live(uint unit) { return unit - p.first < p.end - p.first; }

Tile tile_at(uint unit) {
    uint strip = (is_live(unit) ? unit : p.first) / p.slabs, batch = strip / p.tiles;
    Tile t = tile_of(batch, is_live(unit) ? unit - strip * p.slabs : 0, strip - batch * p.tiles);
    if (!is_live(unit)) t.end = 0;
    return t;
}

vec3 measure_unit(uint unit) {
    Tile t = tile_at(unit);
    uint count = post_runs(t, my_pre_bias(t));
    Stat s = merge_parts(my_cell(t) * count, count);
    return vec3(s.high, s.low, s.spread);
}

Stat partial_of(vec3 values, uint slab) {
    return Stat(min(p.slab_rows, p.height - slab * p.slab_rows) * p.cell_width, values.x, values.y, values.z);
}

#define Partial Stat
#define NO_PARTIAL NOTHING
#define ZEROS_SLOT SLOT(3, 7)
#include "statistics/exchange.glsl"

shared vec2 cells[WORKGROUP / TEAM];

void main() {
    uint unit = TILE - p.lag;
    Tile t = tile_at(unit);
    find_runs(t);
    Stat mine = exchanged(TILE, unit - t.slab, is_live(unit) ? p.slabs : 0);
    Scaling scaling = my_affine(t);
    Stat stat = team_merge(mine, leading[TEAM_NUMBER], true, p.height * p.cell_width);
    if (MEMBER == 0) cells[TEAM_NUMBER] = mean_and_scale(stat, p.eps);
    if ((p.lag != 0 || fell_back) && t.index < t.end) hold(t, t.index, my_pre_bias(t));
    barrier();
    if (t.index >= t.end) return;

    [[unroll]] for (uint r = 0; r < RUNS; r++) scale_run(scaling, r, cells[runs[r].x]);
    [[unroll]] for (uint k = 0; k < PACKS; k++) {
        uint at = t.index + k * t.step;
        if (at < t.end) standardize(t, at, t.slab * p.slab_rows + t.row + k * p.sweep_rows, held[k], scaling);
    }
}

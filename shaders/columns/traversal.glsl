// Columns: each sample is p.height rows of p.width elements, and a group is some neighbouring
// columns (channels-last data), in cells of p.cell_width that one team merges. A unit is a tile of
// p.tile_width columns over a slab of p.slab_rows rows. Invocations run along the columns and sweep
// down p.sweep_rows rows at a time, so each keeps to its own PACK_SIZE columns. A serial unit is one
// invocation: one pack wide.
// Needs: COLUMN_PUSH. Gives: `Tile`, the `runs` of its packs, and PER_CHANNEL.

#include "common/team.glsl"

layout(constant_id = 9) const bool PER_SAMPLE = false;
layout(constant_id = 16) const uint PACKS = 1;  // rows that an invocation loads at once
layout(constant_id = 20) const uint CHANNELS = ANY_CHANNELS;
layout(constant_id = 22) const bool BACKWARDS = false;
// A pack is RUNS runs of RUN elements, each of which lies within one cell.
layout(constant_id = 24) const uint RUN = 1;
const uint RUNS = PACK_SIZE / RUN;

#ifdef SERIAL
#define TILE (p.first + gl_GlobalInvocationID.x)
#define TILE_INVOCATION 0u
#else
#define TILE (p.first + gl_WorkGroupID.x)
#define TILE_INVOCATION INVOCATION
#endif

// How many tiles lie across a sample, and how many slabs down it. There is no room to push them.
uint tiles = (p.width + p.tile_width - 1) / p.tile_width, slabs = (p.height + p.slab_rows - 1) / p.slab_rows;

struct Tile {
    uint batch, slab;
    uint column, columns;  // the tile's first column, and how many it has
    uint row, place;  // of this invocation's first element, within the sweep and the tile
    uint index, end, step;  // this invocation's first pack, the slab's end, and a sweep
};

Tile tile_of(uint batch, uint slab, uint number) {
    Tile t;
    t.batch = batch;
    t.slab = slab;
    t.column = number * p.tile_width;
    t.columns = min(p.tile_width, p.width - t.column);

    uint top = t.slab * p.slab_rows;
    t.row = TILE_INVOCATION * PACK_SIZE / p.tile_width;
    t.place = TILE_INVOCATION * PACK_SIZE - t.row * p.tile_width;
    t.index = (t.batch * p.height + top + t.row) * p.width + t.column + t.place;
    t.end = (t.batch * p.height + min(top + p.slab_rows, p.height)) * p.width;
    if (t.row >= p.sweep_rows || t.place >= t.columns) t.end = 0;
    t.step = p.sweep_rows * p.width;
    return t;
}

Tile my_tile() {
    uint unit = BACKWARDS ? p.first + (p.end - 1 - TILE) : TILE, strip = unit / tiles, batch = strip / slabs;
    return tile_of(batch, strip - batch * slabs, unit - strip * tiles);
}

// The pack `sweeps` below `index`. Past the slab's end it is `index` again, so that no load waits on a condition.
uint sweep_index(Tile t, uint index, uint sweeps) {
    uint at = index + sweeps * t.step;
    return at < t.end ? at : index;
}

// For each run of this invocation's packs: its cell, and its number among that cell's runs in a
// sweep. In a tile of whole rows, a pack may carry on into the next row.
uvec2 runs[RUNS];

void find_runs(Tile t) {
    uint cell = t.place / p.cell_width, within = t.place - cell * p.cell_width, row = t.row;
    [[unroll]] for (uint r = 0; r < RUNS; r++) {
        runs[r] = uvec2(cell, (row * p.cell_width + within) / RUN);
        within += RUN;
        if (within == p.cell_width) within = 0, cell++;
        if (cell * p.cell_width == p.tile_width) cell = 0, row++;
    }
}

// These two are macros, since a reduction without per-channel values lacks COLUMN_CHANNEL_PUSH.
#define sample_of(t) (PER_SAMPLE ? t.batch / p.sample_rows % p.samples : 0)

// Declares `Pack my_<name>(tile)`: the per-channel values of this invocation's columns.
#define PER_CHANNEL(name, type, otherwise) \
    Pack my_##name(Tile t) { \
        Pack values = splat(otherwise); \
        if (type == ABSENT || t.end == 0) return values; \
        uint first = sample_of(t) * p.name##_pitch; \
        if (CHANNELS == ALIGNED_CHANNELS) return load_##name(first + t.column + t.place, PACK_SIZE); \
        [[unroll]] for (uint i = 0; i < PACK_SIZE; i++) { \
            uint column = t.column + (t.place + i) % p.tile_width; \
            ELEMENT(values, i) = load_##name(first + column / p.plane, 1)[0].x; \
        } \
        return values; \
    }

// Columns: each sample is p.height rows of p.width elements, and a group is p.group_width
// neighbouring columns (channels-last data). A unit is a tile of p.tile_width columns over a slab
// of p.slab_rows rows. Invocations run along the columns and sweep down p.sweep_rows rows at a time,
// so each keeps to its own WIDTH columns. A serial unit is one invocation: one pack wide.

layout(push_constant) uniform Push {
    uint first, end;
    uint height, width, group_width, plane;
    uint tiles, tile_width, slabs, slab_rows, sweep_rows;
    uint cell_width;  // columns of a group that merge within a tile
    uint helpers;  // invocations that merge one cell; a power of two
    uint parts, sample_rows, samples, period;
    uint x_at, residual_at, pre_bias_at, pre_bias_pitch, stats_at;
#ifdef APPLIES
    uint y_at, sum_at, weight_at, weight_pitch, bias_at, bias_pitch;
    float eps, activation_a, activation_b;
#else
    uint mean_at, var_at;
#endif
} p;

#include "operands.glsl"
#include "stat.glsl"

layout(constant_id = 16) const uint PACKS = 1;  // rows that an invocation loads at once
layout(constant_id = 22) const bool BACKWARDS = false;

#ifdef SERIAL
#define INVOCATION 0u
#define UNIT (p.first + gl_GlobalInvocationID.x)
#else
#define INVOCATION gl_LocalInvocationIndex
#define UNIT (p.first + gl_WorkGroupID.x)
#endif

struct Tile {
    uint batch, sample_index, slab;
    uint column, columns;  // the tile's first column, and how many it has
    uint place;  // of this invocation's first column, within the tile
    uint index, end, step;  // this invocation's first pack, the slab's end, and a sweep
};

Tile my_tile() {
    Tile t;
    uint unit = BACKWARDS ? p.first + (p.end - 1 - UNIT) : UNIT;
    uint strip = unit / p.tiles;
    t.batch = strip / p.slabs;
    t.slab = strip - t.batch * p.slabs;
    t.sample_index = PER_SAMPLE ? t.batch / p.sample_rows % p.samples : 0;
    t.column = (unit - strip * p.tiles) * p.tile_width;
    t.columns = min(p.tile_width, p.width - t.column);

    uint row = INVOCATION * WIDTH / p.tile_width, top = t.slab * p.slab_rows;
    t.place = INVOCATION * WIDTH - row * p.tile_width;
    t.index = (t.batch * p.height + top + row) * p.width + t.column + t.place;
    t.end = (t.batch * p.height + min(top + p.slab_rows, p.height)) * p.width;
    if (row >= p.sweep_rows || t.place >= t.columns) t.end = 0;
    t.step = p.sweep_rows * p.width;
    return t;
}

// Where lane i of this invocation's packs lies in the tile. In a tile of whole rows, a pack may
// run on into the next row.
uint place_of(Tile t, uint i) {
    uint place = t.place + i;
    return place < p.tile_width ? place : place % p.tile_width;
}

#define CHANNEL_VALUE(name, t, place) \
    load_##name(t.sample_index * p.name##_pitch + (t.column + place) / p.plane, 1)[0].x

Pack my_pre_bias(Tile t) {
    Pack values = splat(0);
    if (PRE_BIAS_TYPE != ABSENT && t.end != 0) {
        [[unroll]] for (uint i = 0; i < WIDTH; i++)
            LANE(values, i) = CHANNEL_VALUE(pre_bias, t, place_of(t, i));
    }
    return values;
}

Pack held[PACKS];

void hold(Tile t, uint index, Pack pre_bias) {
    [[unroll]] for (uint k = 0; k < PACKS; k++)
        if (index + k * t.step < t.end) {
            held[k] = load_input(index + k * t.step, WIDTH);
            if (PRE_BIAS_TYPE != ABSENT) held[k] = plus(held[k], pre_bias);
        }
}

Stat lanes[WIDTH];

// Fills `lanes` by Welford's update, on values taken about each column's first.
void measure_lanes(Tile t, Pack pre_bias) {
    Pack origin = splat(0), mean = splat(0), squares = splat(0);
    float count = 0;
    for (uint index = t.index; index < t.end; index += PACKS * t.step) {
        hold(t, index, pre_bias);
        if (CENTRED && index == t.index) origin = held[0];
        [[unroll]] for (uint k = 0; k < PACKS; k++)
            if (index + k * t.step < t.end) {
                count += 1;
                if (CENTRED) {
                    Pack value = centred(held[k], origin), d = value - mean;
                    mean += d * (1.0 / count);
                    squares += times(d, value - mean);
                } else {
                    squares += deviation(held[k]);
                }
            }
    }
    [[unroll]] for (uint i = 0; i < WIDTH; i++)
        lanes[i] = settled(Stat(count, LANE(origin, i), LANE(mean, i), LANE(squares, i) / max(count, 1)));
}

#ifndef SERIAL
shared Stat board[WORKGROUP * WIDTH];

#define CELL (INVOCATION / p.helpers)
#define HELPER (INVOCATION & (p.helpers - 1))

// Merges what each cell's helpers hold into board[cell * p.helpers].
void merge_helpers(Stat mine) {
    board[INVOCATION] = mine;
    barrier();
    for (uint step = p.helpers / 2; step > 0; step /= 2) {
        if (HELPER < step) board[INVOCATION] = mine = merged(mine, board[INVOCATION + step]);
        barrier();
    }
}

// Leaves the statistics of the tile's cells as merge_helpers does.
void measure_cells(Tile t, Pack pre_bias) {
    measure_lanes(t, pre_bias);
    [[unroll]] for (uint i = 0; i < WIDTH; i++) board[INVOCATION * WIDTH + i] = lanes[i];
    barrier();
    Stat mine = NOTHING;
    if (CELL * p.cell_width < t.columns) {
        for (uint i = HELPER; i < p.sweep_rows * p.cell_width; i += p.helpers) {
            uint row = i / p.cell_width;
            mine = merged(mine, board[row * p.tile_width + (CELL - row) * p.cell_width + i]);
        }
    }
    barrier();
    merge_helpers(mine);
}
#endif

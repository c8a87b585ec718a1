#version 450
#extension GL_GOOGLE_include_directive : require
// Normalizes a tile of channels-last x. The statistics come from the groups' partials or, with
// MEASURE, from a first reading of the tile, which then holds whole groups.
#define APPLIES
#include "common.glsl"
#include "columns.glsl"
STATS_INPUT(stats, 3)

layout(constant_id = 32) const bool MEASURE = false;

uint first_part(Tile t, uint place) {
    return (t.batch * p.width + t.column + place) / p.group_width * p.parts;
}

// (mean, scale, bias) for one column of the tile
vec3 coefficients(Tile t, uint place, Stat stat) {
    float scale = inverse_scale(stat, p.eps);
    if (WEIGHT_TYPE != ABSENT) scale *= CHANNEL_VALUE(weight, t, place);
    return vec3(stat.high, scale, BIAS_TYPE != ABSENT ? CHANNEL_VALUE(bias, t, place) : 0);
}

#ifdef SERIAL
vec3 lane_coefficients(Tile t, uint i) {
    return coefficients(t, i, MEASURE ? lanes[i] : load_stats(first_part(t, i)));
}
#else
// Each column's coefficients are worked out once, and shared by all the rows of a sweep.
void share_coefficients(Tile t, Pack pre_bias) {
    if (MEASURE) {
        measure_cells(t, pre_bias);
    } else {
        Stat mine = NOTHING;
        if (CELL * p.cell_width < t.columns) {
            uint first = first_part(t, CELL * p.cell_width);
            for (uint i = HELPER; i < p.parts; i += p.helpers) mine = merged(mine, load_stats(first + i));
        }
        merge_helpers(mine);
    }
    vec3 made[WIDTH];
    [[unroll]] for (uint i = 0; i < WIDTH; i++) {
        uint place = INVOCATION + i * WORKGROUP;
        if (place < t.columns) made[i] = coefficients(t, place, board[place / p.cell_width * p.helpers]);
    }
    barrier();
    [[unroll]] for (uint i = 0; i < WIDTH; i++) {
        uint place = INVOCATION + i * WORKGROUP;
        if (place < t.columns) board[place] = Stat(made[i].x, made[i].y, made[i].z, 0);
    }
    barrier();
}

vec3 lane_coefficients(Tile t, uint i) {
    Stat fields = board[place_of(t, i)];
    return vec3(fields.count, fields.high, fields.low);
}
#endif

void main() {
#ifdef SERIAL
    if (UNIT >= p.end) return;
#endif
    Tile t = my_tile();
    Pack pre_bias = my_pre_bias(t);
    // The first loads are under way while the partials merge.
    if (!MEASURE) hold(t, t.index, pre_bias);
#ifdef SERIAL
    if (MEASURE) measure_lanes(t, pre_bias);
#else
    share_coefficients(t, pre_bias);
#endif

    Pack mean = splat(0), scale = splat(0), bias = splat(0);
    [[unroll]] for (uint i = 0; i < WIDTH; i++) {
        vec3 lane = lane_coefficients(t, i);
        LANE(mean, i) = lane.x;
        LANE(scale, i) = lane.y;
        LANE(bias, i) = lane.z;
    }
    for (uint index = t.index; index < t.end; index += PACKS * t.step) {
        if (MEASURE || index != t.index) hold(t, index, pre_bias);
        [[unroll]] for (uint k = 0; k < PACKS; k++) {
            uint at = index + k * t.step;
            if (at < t.end) {
                KEEP_SUM(at, held[k], WIDTH);
                store_y(at, activate(times(centred(held[k], mean), scale) + bias), WIDTH);
            }
        }
    }
}

// Rows: runs of p.row_length neighbouring elements with one mean and scale. A row is cut into segments,
// one to a team. Its aligned body moves in packs; a RAGGED row's head and tail move one by one.

layout(push_constant) uniform Push {
    uint first, end;
    uint row_length, segments, segment_packs;
    uint groups, group_channels;  // row r is in group r % groups
    uint plane, plane_multiplier, plane_shift;  // elements in a row for each channel
    uint sample_rows, samples;
    uint x_at, y_at, pre_bias_at, weight_at, bias_at;
    uint pre_bias_pitch, weight_pitch, bias_pitch;  // from one sample's values to the next's
    float eps, activation_a, activation_b;
#ifdef NO_RESIDUAL
    uint var_at, var_pitch, channels_multiplier, channels_shift;
#else
    uint residual_at, period, stats_at, parts;
    uint group_rows;  // rows with the same statistics; they lie p.groups rows apart
#ifdef APPLIES
    uint sum_at;
#else
    uint mean_at, var_at;
#endif
#endif
} p;

#include "operands.glsl"
#include "team.glsl"

layout(constant_id = 16) const uint PACKS = 1;  // that an invocation holds at once
layout(constant_id = 17) const bool RAGGED = false;
layout(constant_id = 18) const bool SEGMENTED = false;
layout(constant_id = 19) const bool GROUPED = false;
layout(constant_id = 20) const uint CHANNELS = ONE_CHANNEL;
layout(constant_id = 21) const bool ROW_IS_ONE_CHANNEL = false;
// Starts at the end, which the pass before left in the cache.
layout(constant_id = 22) const bool BACKWARDS = false;

// The head and the tail have fewer than WIDTH elements each.
const uint EDGES = RAGGED ? (2 * WIDTH - 3 + TEAM) / TEAM : 0;

struct Segment {
    bool live;
    uint row, number;
    uint start;  // of the row
    uint channel, sample_index;
    uint body, packs;
    uint head, edges, tail;  // elements in the head, in head and tail; where the tail starts
};

// Part `number` of a row, when its packs are dealt out `most` to a part.
Segment cut(Segment s, uint number, uint most, bool last) {
    uint head = RAGGED ? min(-s.start % WIDTH, p.row_length) : 0;
    uint packs = (p.row_length - head) / WIDTH;
    uint skipped = min(number * most, packs);
    s.number = number;
    s.body = s.start + head + skipped * WIDTH;
    s.packs = s.live ? min(packs - skipped, most) : 0;
    s.tail = s.start + head + packs * WIDTH;
    s.head = number == 0 ? head : 0;
    s.edges = s.live ? s.head + (last ? s.start + p.row_length - s.tail : 0) : 0;
    return s;
}

Segment whole_row(Segment s) { return SEGMENTED ? cut(s, 0, p.row_length, true) : s; }

// Idle teams take the last unit's indices, which are safe to read, and have no elements.
Segment my_segment() {
    Segment s;
    s.live = UNIT < p.end;
    uint unit = min(UNIT, p.end - 1);
    if (BACKWARDS) unit = p.first + (p.end - 1 - unit);
    s.row = SEGMENTED ? unit / p.segments : unit;
    s.start = s.row * p.row_length;
    s.channel = GROUPED ? s.row % p.groups * p.group_channels : 0;
    s.sample_index = PER_SAMPLE ? s.row / p.sample_rows % p.samples : 0;
    uint number = SEGMENTED ? unit - s.row * p.segments : 0;
    return cut(s, number, p.segment_packs, !SEGMENTED || number == p.segments - 1);
}

// Past the end this is the last pack again. A load under a condition would wait for the one
// before it; these are all in flight together. The segment must have a pack.
uint pack_index(Segment s, uint pack) { return s.body + min(pack, s.packs - 1) * WIDTH; }

uint edge_index(Segment s, uint edge) { return edge < s.head ? s.start + edge : s.tail + edge - s.head; }

uint plane_of(uint position) { return divide(position, p.plane_multiplier, p.plane_shift); }

#ifdef NO_RESIDUAL
// A row of scale_shift runs through the channels again and again.
uint wrapped(uint c) { return c - divide(c, p.channels_multiplier, p.channels_shift) * p.group_channels; }
#else
#define wrapped(c) (c)
#endif

// Declares `Pack <name>_for(segment, index, width)`: the per-channel values of those elements.
#define PER_CHANNEL(name) \
    Pack name##_for(Segment s, uint index, uint width) { \
        uint first = s.sample_index * p.name##_pitch + s.channel, position = index - s.start; \
        if (ROW_IS_ONE_CHANNEL) return load_##name(first, 1); \
        if (CHANNELS == ALIGNED_CHANNELS) return load_##name(first + wrapped(position), width); \
        uint plane = plane_of(position); \
        Pack values = load_##name(first + wrapped(plane), 1); \
        if (CHANNELS == TWO_CHANNELS && width > 1) { \
            uint left = (plane + 1) * p.plane - position; \
            Pack next = load_##name(first + wrapped(plane + uint(left < width)), 1); \
            values[0] = mix(next[0], values[0], lessThan(uvec4(0, 1, 2, 3), uvec4(left))); \
            values[1] = mix(next[1], values[1], lessThan(uvec4(4, 5, 6, 7), uvec4(left))); \
        } \
        if (CHANNELS == ANY_CHANNELS && width > 1) { \
            [[unroll]] for (uint i = 1; i < WIDTH; i++) \
                LANE(values, i) = load_##name(first + wrapped(plane_of(position + i)), 1)[0].x; \
        } \
        return values; \
    }

PER_CHANNEL(pre_bias)

// Where the packs from `index` on stop having the same per-channel values; at most `end`.
uint steady_until(Segment s, uint index, uint end) {
    uint position = index - s.start, left = (plane_of(position) + 1) * p.plane - position;
    return ROW_IS_ONE_CHANNEL ? end : min(index + max(left / WIDTH, 1) * WIDTH, end);
}

#ifdef APPLIES
PER_CHANNEL(weight)
PER_CHANNEL(bias)

// Loads weight and bias with x, so that nothing waits for them later. It takes registers.
layout(constant_id = 25) const bool EARLY_AFFINE = false;

struct Affine { Pack weight, bias; };

Affine affine_for(Segment s, uint index, uint width) {
    return Affine(WEIGHT_TYPE != ABSENT ? weight_for(s, index, width) : splat(1),
                  BIAS_TYPE != ABSENT ? bias_for(s, index, width) : splat(0));
}

// Scales, shifts, activates and stores centred data.
void finish(uint index, Pack d, Pack scale, Affine affine, uint width) {
    d = times(d, times(scale, affine.weight));
    if (BIAS_TYPE != ABSENT) d += affine.bias;
    store_y(index, activate(d), width);
}
#endif

#ifndef NO_RESIDUAL
#include "stat.glsl"

Pack load_sum(Segment s, uint index, uint width) {
    Pack value = load_input(index, width);
    return PRE_BIAS_TYPE == ABSENT ? value : plus(value, pre_bias_for(s, index, width));
}

// The index of the row's statistics.
uint group_of(Segment s) { return s.row / (p.groups * p.group_rows) * p.groups + s.row % p.groups; }

#ifdef APPLIES
void standardize(uint index, Pack value, float mean, float scale, Affine affine, uint width) {
    KEEP_SUM(index, value, width);
    finish(index, CENTRED ? centred(value, splat(mean)) : value, splat(scale), affine, width);
}
#endif
#endif

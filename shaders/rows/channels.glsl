// Per-channel values along a row. Row r is in group r % p.groups, and has p.plane elements for each
// of its p.group_channels channels.
// Needs: rows/traversal.glsl and CHANNEL_PUSH. Gives: `with_operands`, PER_CHANNEL and `steady_until`.

layout(constant_id = 9) const bool PER_SAMPLE = false;
layout(constant_id = 19) const bool GROUPED = false;
layout(constant_id = 20) const uint CHANNELS = ONE_CHANNEL;
layout(constant_id = 21) const bool ROW_IS_ONE_CHANNEL = false;
layout(constant_id = 83) const bool SEGMENT_IS_ONE_CHANNEL = false;
// Packed channels: a plane has CHANNEL_BLOCK of them in turn, whose values are loaded PIECE at a time.
layout(constant_id = 80) const uint CHANNEL_BLOCK = 1;
layout(constant_id = 81) const uint PIECE = 1;

Segment with_operands(Segment s) {
    s.channel = GROUPED ? s.row % p.groups * p.group_channels : 0;
    s.sample_index = PER_SAMPLE ? s.row / p.sample_rows % p.samples : 0;
    return s;
}

uint plane_of(uint position) { return divide(position, p.plane_multiplier, shift_for(p.plane)); }

// A shader whose rows run through the channels again and again defines this first.
#ifndef wrapped
#define wrapped(c) (c)
#endif

#define packed_channel(position) (wrapped(plane_of(position) * CHANNEL_BLOCK) + (position) % CHANNEL_BLOCK)

// Declares `Pack <name>_for(segment, index, size)`: the per-channel values of those elements.
#define PER_CHANNEL(name) \
    Pack name##_for(Segment s, uint index, uint size) { \
        uint first = s.sample_index * p.name##_pitch + s.channel; \
        uint position = (SEGMENT_IS_ONE_CHANNEL ? s.body : index) - s.start; \
        if (ROW_IS_ONE_CHANNEL) return load_##name(first, 1); \
        if (CHANNEL_BLOCK > 1) { \
            Pack values = splat(0); \
            if (size == 1) return load_##name(first + packed_channel(position), 1); \
            [[unroll]] for (uint i = 0; i < 8; i += PIECE) \
                values = moved_down(values, PIECE, \
                    i < PACK_SIZE ? load_##name(first + packed_channel(position + i), PIECE)[0] : vec4(0)); \
            return values; \
        } \
        if (CHANNELS == ALIGNED_CHANNELS) return load_##name(first + wrapped(position), size); \
        if (CHANNELS == UNALIGNED_CHANNELS && size > 1) return unaligned_##name(first + position); \
        uint plane = plane_of(position); \
        Pack values = load_##name(first + wrapped(plane), 1); \
        if (CHANNELS == TWO_CHANNELS && size > 1) { \
            uint left = (plane + 1) * p.plane - position; \
            Pack next = load_##name(first + wrapped(plane + uint(left < size)), 1); \
            values[0] = mix(next[0], values[0], lessThan(uvec4(0, 1, 2, 3), uvec4(left))); \
            values[1] = mix(next[1], values[1], lessThan(uvec4(4, 5, 6, 7), uvec4(left))); \
        } \
        if (CHANNELS == ANY_CHANNELS && size > 1) { \
            [[unroll]] for (uint i = 1; i < PACK_SIZE; i++) \
                ELEMENT(values, i) = load_##name(first + wrapped(plane_of(position + i)), 1)[0].x; \
        } \
        return values; \
    }

// Where the packs from `index` on stop having the same per-channel values; at most `end`.
uint steady_until(Segment s, uint index, uint end) {
    uint position = index - s.start, left = (plane_of(position) + 1) * p.plane - position;
    if (CHANNEL_BLOCK > 1) left = 1;
    return ROW_IS_ONE_CHANNEL ? end : min(index + max(left / PACK_SIZE, 1) * PACK_SIZE, end);
}

// Tensors that may be views with gaps: a slice, a crop, or the heads inside a packed projection.
// A pass indexes one as if it were dense. After every so many elements, its period, its memory skips a gap.
// A view has up to two levels of those. A negative gap leads back, so that the tensor repeats.
// Needs: VIEW_PUSH. Gives: VIEW_INPUT and VIEW_OUTPUT.

// The periods and gaps are pushed, so that a view that grows keeps its pipeline. There is room for six
// numbers, which all the views of a pass share. A constant says which of them is whose.
const uint NO_NUMBER = 6;
#define VIEW_NUMBER(which) \
    (which < 4 ? uvec4(p.view_0, p.view_1, p.view_2, p.view_3)[which % 4] : uvec2(p.view_4, p.view_5)[which % 2])

// Declares `<name>_gaps(index)`, the count of gaps before an element, and `<name>_skipped(index)`, their length.
// It divides only once, since SwiftShader takes minutes to compile a hundred divisions. The product with that
// inverse is the quotient, or one less.
#define LEVEL(name, id) \
    layout(constant_id = id) const uint name##_PERIOD = NO_NUMBER; \
    layout(constant_id = id + 1) const uint name##_GAP = NO_NUMBER; \
    uint name##_inverse = name##_GAP == NO_NUMBER ? 0 : ~0u / VIEW_NUMBER(name##_PERIOD); \
    uint name##_gaps(uint index) { \
        uint gaps = high_product(index, name##_inverse), period = VIEW_NUMBER(name##_PERIOD); \
        return gaps + uint(index - gaps * period >= period); \
    } \
    uint name##_skipped(uint index) { \
        return name##_GAP == NO_NUMBER ? 0 : name##_gaps(index) * VIEW_NUMBER(name##_GAP); \
    }

// Declares `<name>_place(index)`, and `<name>_element`: the place of element i of the pack at `index`. For that,
// a pack's route is where it would start if it lay all before its gap, and all after it, and how many lie before.
// GRAIN is the widest access that is always aligned. PACK_GAPS is how many gaps a pack may meet: 0, 1, or 2 for more.
#define VIEW(name, id) \
    layout(constant_id = id) const uint name##_GRAIN = 8; \
    layout(constant_id = id + 1) const uint name##_PACK_GAPS = 0; \
    LEVEL(name##_INNER, id + 2) \
    LEVEL(name##_OUTER, id + 4) \
    uint name##_place(uint index) { return index + name##_INNER_skipped(index) + name##_OUTER_skipped(index); } \
    uvec3 name##_route(uint index) { \
        if (name##_PACK_GAPS != 1) return uvec3(name##_place(index), 0, PACK_SIZE); \
        uint left = (name##_INNER_gaps(index) + 1) * VIEW_NUMBER(name##_INNER_PERIOD) - index; \
        return uvec3(name##_place(index), name##_place(index + PACK_SIZE - 1) - (PACK_SIZE - 1), left); \
    } \
    uint name##_element(uint index, uvec3 route, uint i) { \
        if (name##_PACK_GAPS > 1) return name##_place(index + i); \
        return i + mix(route.y, route.x, i < route.z); \
    }

// Moves the elements down by 1, 2 or 4, and the first of `next` in behind them.
Pack moved_down(Pack v, uint by, vec4 next) {
    if (by == 4) return Pack(v[1], next);
    return by == 1 ? Pack(v[0].yzw, v[1], next.x) : Pack(v[0].zw, v[1], next.xy);
}

// Declares `load_<name>`, and `unconverted_<name>` for an aligned pack of eight 16-bit elements.
// The first test is of constants alone, so that SwiftShader drops the rest before it inlines.
#define VIEW_INPUT(name, slot, type, access, id) \
    LOADING(fetch_##name, name, slot, type, access) \
    VIEW(name, id) \
    uvec4 unconverted_##name(uint index) { return words(name##_quads[(name##_place(index) + p.name##_at) >> 3]); } \
    Pack load_##name(uint index, uint size) { \
        if (name##_GRAIN == 8) return fetch_##name(name##_place(index), size); \
        if (size <= name##_GRAIN) return fetch_##name(name##_place(index), size); \
        if (name##_GRAIN == 1 && name##_PACK_GAPS == 0 && (type == FLOAT32 || !IN_PLACE)) \
            return unaligned_##name(name##_place(index)); \
        Pack v = splat(0); \
        uvec3 route = name##_route(index); \
        [[unroll]] for (uint i = 0; i < 8; i += name##_GRAIN) \
            v = moved_down(v, name##_GRAIN, \
                i < PACK_SIZE ? fetch_##name(name##_element(index, route, i), name##_GRAIN)[0] : vec4(0)); \
        return v; \
    }

#define VIEW_OUTPUT(name, slot, type, id) \
    STORING(put_##name, name, slot, type) \
    VIEW(name, id) \
    void store_##name(uint index, Pack v, uint size) { \
        if (name##_GRAIN == 8) { put_##name(name##_place(index), v, size); return; } \
        if (size <= name##_GRAIN) { put_##name(name##_place(index), v, size); return; } \
        uvec3 route = name##_route(index); \
        [[unroll]] for (uint i = 0; i < PACK_SIZE; i += name##_GRAIN) { \
            put_##name(name##_element(index, route, i), v, name##_GRAIN); \
            v = moved_down(v, name##_GRAIN, vec4(0)); \
        } \
    }

// The first id of each tensor's constants.
#define X_VIEW 40
#define Y_VIEW 48
#define RESIDUAL_VIEW 56
#define SUM_VIEW 64
#define GATE_VIEW 72

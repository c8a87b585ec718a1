// A pack is 1, 2, 4 or 8 neighbouring elements, moved with one wide access and held as float32.
// 16-bit data travels in 32-bit words, so it needs no device feature.

#define Pack mat2x4

layout(constant_id = 1) const uint PACK_SIZE = 1;
// For drivers whose packHalf2x16 may truncate, or mangles what overflows (SwiftShader).
layout(constant_id = 2) const bool CAREFUL_HALVES = false;

// Whether the pass writes to a buffer that it reads. An invocation must then load only elements of its
// own, since a load that meets another's store is a race, even if its value is dropped.
layout(constant_id = 86) const bool IN_PLACE = false;

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NOT_A_NUMBER uintBitsToFloat(0x7fc00000u)

Pack splat(float value) { return Pack(vec4(value), vec4(value)); }
Pack as_pack(vec4 four) { return Pack(four, four); }
Pack times(Pack a, Pack b) { return Pack(a[0] * b[0], a[1] * b[1]); }

// Reassociating this subtraction would lose the data under a large mean.
Pack centred(Pack a, Pack mean) {
    precise vec4 low = a[0] - mean[0];
    precise vec4 high = a[1] - mean[1];
    return Pack(low, high);
}

Pack plus(Pack a, Pack b) { return centred(a, -b); }

// These look at bits, because compilers turn comparisons into min and max, which drop NaN.
bvec4 is_nan(vec4 x) { return greaterThan(floatBitsToUint(x) << 1, uvec4(0xff000000u)); }
bvec4 is_finite(vec4 x) { return lessThan(floatBitsToUint(x) << 1, uvec4(0xff000000u)); }
vec4 positive_part(vec4 x) {
    const int MINUS_INFINITY = int(0xff800000u);
    return mix(x, vec4(0), lessThanEqual(floatBitsToInt(x), ivec4(MINUS_INFINITY)));
}

float total(Pack a) {
    if (PACK_SIZE == 8) a[0] += a[1];
    if (PACK_SIZE >= 4) a[0].xy += a[0].zw;
    return PACK_SIZE >= 2 ? a[0].x + a[0].y : a[0].x;
}

float only_if(bool wanted, float value) { return wanted ? value : 0; }

#define ELEMENT(pack, i) pack[(i) >> 2][(i) & 3]

vec2 widen(uint word, uint type) {
    if (type == FLOAT16) return unpackHalf2x16(word);
    return uintBitsToFloat(uvec2(word << 16, word & 0xffff0000u));
}

Pack widen(uvec4 raw, uint type) {
    return Pack(widen(raw.x, type), widen(raw.y, type), widen(raw.z, type), widen(raw.w, type));
}

// Rounds to nearest, ties to even.
uint narrow(vec2 pair, uint type) {
    uint word;
    if (type == FLOAT16 && !CAREFUL_HALVES) {
        word = packHalf2x16(pair);
    } else {
        uint dropped = type == FLOAT16 ? 13 : 16;
        uvec2 bits = floatBitsToUint(pair), special = uvec2(0);
        bvec2 nan = is_nan(pair.xyxy).xy;
        bits = (bits + (1u << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped << dropped;
        if (type == FLOAT16) {
            bvec2 beyond = greaterThanEqual(floatBitsToUint(pair) << 1, uvec2(floatBitsToUint(65520.0) << 1));
            special = mix(special, mix(bits >> 16 & 0x8000u | 0x7c00u, uvec2(0x7e00u), nan), beyond);
            word = packHalf2x16(uintBitsToFloat(mix(bits, uvec2(0), beyond)));
        } else {
            special = mix(bits >> 16, uvec2(0x7fc0u), nan);
            word = 0;
        }
        word |= special.x | special.y << 16;
    }
    return word;
}

// lavapipe loads one component of one lane at a time, so 64-bit components halve its work.
#ifdef WIDE_LOADS
#define Quad u64vec2
uvec4 words(Quad quad) { return uvec4(unpackUint2x32(quad.x), unpackUint2x32(quad.y)); }
#else
#define Quad uvec4
#define words(quad) (quad)
#endif

// For an input that is not `readonly`: in place, an output is the same memory. Atomics order the accesses of
// different workgroups to it only if it is coherent.
#ifdef COHERENT
#define MAY_ALIAS coherent
#else
#define MAY_ALIAS
#endif

const uint LAST_WORD = (PACK_SIZE - 1) / 2;  // of a pack of 16-bit elements

// The other half of a lone 16-bit element's word may be another invocation's, or lie outside the
// user's view, so without 16-bit storage only atomics touch that word. Both depend on the value: in
// place, a compiler could otherwise clear the input before loading it.
#ifdef SHORT
#define SHORTS(name, slot, access) layout(binding = slot) access buffer name##0 { uint16_t name##_shorts[]; };
#define LOAD_SHORT(name, i) uint(name##_shorts[i])
#define STORE_SHORT(name, i, bits) name##_shorts[i] = uint16_t(bits);
#else
#define SHORTS(name, slot, access)
#define LOAD_SHORT(name, i) atomicLoad(name##_words[i >> 1], gl_ScopeDevice, 0, 0) >> (i << 4 & 16)
#define STORE_SHORT(name, i, bits) \
    atomicAnd(name##_words[i >> 1], ~(0xffffu << (i << 4 & 16)) | bits << (i << 4 & 16)); \
    atomicOr(name##_words[i >> 1], bits << (i << 4 & 16));
#endif

// Declares `Pack load_<name>(index, size)`. The index must be a multiple of the size.
// A single element fills the whole pack. `unaligned_<name>(index)` loads a whole pack from any index.
#define INPUT(name, slot, type, access) LOADING(load_##name, name, slot, type, access)
#define LOADING(function, name, slot, type, access) \
    SHORTS(name, slot, access) \
    layout(binding = slot) access buffer name##1 { uint name##_words[]; }; \
    layout(binding = slot) access buffer name##2 { uvec2 name##_pairs[]; }; \
    layout(binding = slot) access buffer name##4 { Quad name##_quads[]; }; \
    Pack function(uint index, uint size) { \
        uint i = index + p.name##_at; \
        if (type == FLOAT32) { \
            if (size == 1) return splat(uintBitsToFloat(name##_words[i])); \
            vec4 low = uintBitsToFloat(size == 2 ? name##_pairs[i >> 1].xyxy : words(name##_quads[i >> 2])); \
            return Pack(low, size == 8 ? uintBitsToFloat(words(name##_quads[(i >> 2) + 1])) : low); \
        } \
        if (IN_PLACE) { if (size == 1) return splat(widen(LOAD_SHORT(name, i), type).x); } \
        if (size == 1) return splat(widen(name##_words[i >> 1] >> (i << 4 & 16), type).x); \
        uvec4 raw = size == 2 ? uvec4(name##_words[i >> 1]) \
                  : size == 4 ? name##_pairs[i >> 2].xyxy : words(name##_quads[i >> 3]); \
        return widen(raw, type); \
    } \
    Pack unaligned_##name(uint index) { \
        uint i = index + p.name##_at; \
        if (type == FLOAT32) { \
            Pack v = splat(0); \
            [[unroll]] for (uint j = 0; j < PACK_SIZE; j++) ELEMENT(v, j) = uintBitsToFloat(name##_words[i + j]); \
            return v; \
        } \
        uvec4 raw = uvec4(0), next; \
        [[unroll]] for (uint j = 0; j <= LAST_WORD; j++) raw[j] = name##_words[(i >> 1) + j]; \
        next = raw.yzww; \
        next[LAST_WORD] = name##_words[(i + PACK_SIZE - 1) >> 1]; \
        return widen((i & 1) == 0 ? raw : raw >> 16 | next << 16, type); \
    }

// Declares `store_<name>(index, pack, size)`.
#define OUTPUT(name, slot, type) STORING(store_##name, name, slot, type)
#define STORING(function, name, slot, type) \
    SHORTS(name, slot, MAY_ALIAS) \
    layout(binding = slot) MAY_ALIAS buffer name##1 { uint name##_words[]; }; \
    layout(binding = slot) MAY_ALIAS buffer name##2 { uvec2 name##_pairs[]; }; \
    layout(binding = slot) MAY_ALIAS buffer name##4 { uvec4 name##_quads[]; }; \
    void function(uint index, Pack v, uint size) { \
        uint i = index + p.name##_at; \
        if (type == FLOAT32) { \
            if (size == 1) name##_words[i] = floatBitsToUint(v[0].x); \
            if (size == 2) name##_pairs[i >> 1] = floatBitsToUint(v[0].xy); \
            if (size >= 4) name##_quads[i >> 2] = floatBitsToUint(v[0]); \
            if (size == 8) name##_quads[(i >> 2) + 1] = floatBitsToUint(v[1]); \
        } else if (size == 1) { \
            uint bits = narrow(vec2(v[0].x, 0), type); \
            STORE_SHORT(name, i, bits) \
        } else if (size == 2) { \
            name##_words[i >> 1] = narrow(v[0].xy, type); \
        } else { \
            uvec2 low = uvec2(narrow(v[0].xy, type), narrow(v[0].zw, type)); \
            if (size == 4) name##_pairs[i >> 2] = low; \
            else name##_quads[i >> 3] = uvec4(low, narrow(v[1].xy, type), narrow(v[1].zw, type)); \
        } \
    }

// A lean variant reads several small operands through one binding; the host packs them.
#ifdef LEAN
#define SLOT(lean, full) lean
#else
#define SLOT(lean, full) full
#endif

// What every pass starts with. A dispatch covers the units of work p.first to p.end - 1.
// A shader's own constants have the ids 32 to 37; the others belong to the includes.
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_memory_scope_semantics : require
#ifdef INT64
#extension GL_ARB_gpu_shader_int64 : require
#define WIDE_LOADS
#undef INT64  // which is also a type's code
#endif
#ifdef SHORT
#extension GL_EXT_shader_16bit_storage : require
#endif
#ifdef SUBGROUP
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif

#include "codes.glsl"
#include "common/push.glsl"

// 1-D, because some Adreno drivers get 2-D workgroups wrong.
layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WORKGROUP = 1;

// Indices count from the start of the whole tensor, however it was split. Adding an operand's
// p.<name>_at, which may wrap round, gives the index within the range that is bound.

// For a driver on which umulExtended is slow.
layout(constant_id = 31) const bool NARROW_MULTIPLY = false;

// The upper word of n * multiplier.
uint high_product(uint n, uint multiplier) {
    uint high, low;
    if (NARROW_MULTIPLY) {
        uvec2 a = uvec2(n & 0xffffu, n >> 16), b = uvec2(multiplier & 0xffffu, multiplier >> 16);
        uint middle = a.y * b.x + (a.x * b.x >> 16);
        high = a.y * b.y + (middle >> 16) + (a.x * b.y + (middle & 0xffffu) >> 16);
    } else {
        umulExtended(n, multiplier, high, low);
    }
    return high;
}

// n / divisor for n < 2^31, from the host's multiplier and shift.
uint divide(uint n, uint multiplier, uint shift) { return (high_product(n, multiplier) + n) >> shift; }

// That shift, for a shader that has no room to push it.
uint shift_for(uint divisor) { return findMSB(divisor - 1) + 1; }

#include "common/pack.glsl"
#include "common/view.glsl"

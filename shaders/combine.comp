#version 450
#extension GL_GOOGLE_include_directive : require
// y = a + b + c over a box of up to four axes, with any strides and types; b and c may be absent.
// It gathers and scatters views, and runs sums that are not fused. An invocation takes two
// neighbours along the last axis, and writes them as one word where it can.
#include "common/start.glsl"
#include "common/box.glsl"

layout(push_constant) uniform Push { BOX_PUSH STRIDES(y) STRIDES(a) STRIDES(b) STRIDES(c) } p;

layout(constant_id = 10) const uint Y_TYPE = FLOAT32;
layout(constant_id = 32) const uint A_TYPE = FLOAT32;
layout(constant_id = 33) const uint B_TYPE = ABSENT;
layout(constant_id = 34) const uint C_TYPE = ABSENT;
OUTPUT(y, 0, Y_TYPE)
INPUT(a, 1, A_TYPE, readonly)
INPUT(b, 2, B_TYPE, readonly)
INPUT(c, 3, C_TYPE, readonly)

float sum_at(uvec4 i) {
    precise float sum = load_a(INDEX(a, i), 1)[0].x;
    if (B_TYPE != ABSENT) sum += load_b(INDEX(b, i), 1)[0].x;
    if (C_TYPE != ABSENT) sum += load_c(INDEX(c, i), 1)[0].x;
    return sum;
}

void main() {
    uint unit = p.first + gl_GlobalInvocationID.x;
    if (unit >= p.end) return;
    uvec4 i = place_of(unit, 2, uvec3(p.length_1, p.length_2, p.length_3));
    bool both = i.w + 1 < p.length_3;
    float first = sum_at(i), second = both ? sum_at(i + uvec4(0, 0, 0, 1)) : 0;

    uint index = INDEX(y, i);
    if (both && p.y_3 == 1 && (index + p.y_at) % 2 == 0) {
        store_y(index, Pack(first, second, 0, 0, vec4(0)), 2);
    } else {
        store_y(index, splat(first), 1);
        if (both) store_y(index + p.y_3, splat(second), 1);
    }
}

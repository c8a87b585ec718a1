#version 450
#extension GL_GOOGLE_include_directive : require
// y = x * activation(gate). One invocation to an element.
#include "common/start.glsl"

layout(push_constant) uniform Push {
    uint first, end, x_at, gate_at, y_at;
    float activation_a, activation_b;
} p;

layout(constant_id = 32) const uint X_TYPE = FLOAT32;
layout(constant_id = 33) const uint GATE_TYPE = FLOAT32;
layout(constant_id = 34) const uint Y_TYPE = FLOAT32;
INPUT(x, 0, X_TYPE, MAY_ALIAS)
INPUT(gate, 1, GATE_TYPE, MAY_ALIAS)
OUTPUT(y, 2, Y_TYPE)
#include "common/activation.glsl"

void main() {
    uint index = p.first + gl_GlobalInvocationID.x;
    if (index < p.end) store_y(index, times(load_x(index, 1), activate(load_gate(index, 1))), 1);
}

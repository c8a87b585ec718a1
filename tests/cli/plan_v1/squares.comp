#version 450
// A stand-in for a real module, so that plan.json here stays valid however shaders/ changes.
// An invocation sums the squares of one row.

layout(local_size_x_id = 0) in;
layout(constant_id = 2) const uint COLUMNS = 1;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Sums { float sums[]; };
layout(push_constant) uniform Push { uint rows; };

void main() {
    uint row = gl_GlobalInvocationID.x;
    if (row >= rows) return;
    float sum = 0;
    for (uint i = row * COLUMNS; i < (row + 1) * COLUMNS; i++) sum += x[i] * x[i];
    sums[row] = sum;
}

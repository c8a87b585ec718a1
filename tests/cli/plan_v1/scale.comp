#version 450
// The second stand-in. An invocation divides one element by its row's root mean square.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool WEIGHTED = false;
layout(constant_id = 2) const uint COLUMNS = 1;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Sums { float sums[]; };
layout(binding = 2) readonly buffer Weight { float weight[]; };
layout(binding = 3) writeonly buffer Y { float y[]; };
// `back` is a negative number, whose word does not fit a signed 32-bit integer.
layout(push_constant) uniform Push { uint row_after_next; int back; float eps; };

void main() {
    uint i = gl_GlobalInvocationID.x, row = row_after_next + back + i / COLUMNS;
    y[i] = x[i] * inversesqrt(sums[row] / COLUMNS + eps) * (WEIGHTED ? weight[i % COLUMNS] : 1.0);
}

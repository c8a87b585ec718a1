#version 450
// Copies row ids[token] of a table, for each token. An invocation takes four floats.
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Ids { int ids[]; };
layout(binding = 1) readonly buffer Table { vec4 table[]; };
layout(binding = 2) writeonly buffer Rows { vec4 rows[]; };
layout(push_constant) uniform Push { uint quads; };  // in a row

void main() {
    uint quad = gl_GlobalInvocationID.x, token = gl_GlobalInvocationID.y;
    if (quad < quads) rows[token * quads + quad] = table[ids[token] * quads + quad];
}

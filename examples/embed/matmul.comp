#version 450
// c = a @ b.T, for stacks of a (m, k), b (n, k) and c (m, n), of any sizes.
// A workgroup makes 64 x 64 of c, and each of its invocations 8 x 4. It walks along k in steps of
// 16, through shared memory, where a vec4 holds four neighbouring rows.
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer C { float c[]; };
layout(push_constant) uniform Push { uint m, n, k; };

shared vec4 a_tile[16][17], b_tile[16][17];  // the 17th spreads a column over the memory's banks

#define GATHER(data, at) vec4(data[at.x], data[at.y], data[at.z], data[at.w])

void main() {
    uint x = gl_LocalInvocationIndex % 16, y = gl_LocalInvocationIndex / 16;
    uint left = 64 * gl_WorkGroupID.x, top = 64 * gl_WorkGroupID.y, stack = gl_WorkGroupID.z;
    mat4 sums[2] = {mat4(0), mat4(0)};

    for (uint start = 0; start < k; start += 16) {
        // Every index is clamped, and what lies past the end of k counts as zero.
        uint depth = min(start + x, k - 1);
        bvec4 inside = bvec4(start + x < k);
        for (uint part = 0; part < 2; part++) {
            uvec4 rows = 4 * (y + 8 * part) + uvec4(0, 1, 2, 3);
            uvec4 a_at = (stack * m + min(top + rows, m - 1)) * k + depth;
            uvec4 b_at = (stack * n + min(left + rows, n - 1)) * k + depth;
            a_tile[x][y + 8 * part] = mix(vec4(0), GATHER(a, a_at), inside);
            b_tile[x][y + 8 * part] = mix(vec4(0), GATHER(b, b_at), inside);
        }
        barrier();
        for (uint i = 0; i < 16; i++) {
            sums[0] += outerProduct(b_tile[i][x], a_tile[i][y]);
            sums[1] += outerProduct(b_tile[i][x], a_tile[i][y + 8]);
        }
        barrier();
    }

    for (uint i = 0; i < 8; i++) {
        for (uint j = 0; j < 4; j++) {
            uint row = top + i / 4 * 32 + 4 * y + i % 4, column = left + 4 * x + j;
            if (row < m && column < n) c[(stack * m + row) * n + column] = sums[i / 4][i % 4][j];
        }
    }
}

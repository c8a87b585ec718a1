"""The simulator computes what a driver or NumPy does, and tells what ran."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from simulator_support import kernel, run, source

import vknorm
from vknorm._api.internal import SUBGROUP_SIZES, Call, sample_within, shader_of, simulate
from vknorm.testing import simulated

X = np.arange(1, 65, dtype=np.float32)
FLOW = """float a[5]; for (int k = 0; k < 5; k++) a[k] = k;
for (uint k = 0; k < t % 7; k++) {
  if (k == 2) continue;
  switch ((t + k) % 5) { case 0: a[k % 5] += 3; case 1: bump(a[t % 5], k); break;
                         case 3: total += 2; break; default: if (t > 50) { y[i] = -1; return; } }
  if (a[1] > 9) break;
}
y[i] = a[t % 5] + 10 * a[0] + 100 * total;"""
FLOW_HELPERS = """float total = 0;
void bump(inout float v, uint n) { for (;; n--) { if (n == 0) return; v += n; total++; } }"""
OPERANDS = """float v = x[i], s = v / 65; int n = int(t) - 30; vec3 u = vec3(v, s, 2);
mat3 m = mat3(u, u.yzx + 1, vec3(1, -s, 7)); uint high, low; int e; float whole;
umulExtended(t * 99999999u, 0xF0000001u, high, low);"""
EXPRESSIONS = """n / 7; t % 9; n >> 2; findMSB(n); findLSB(n); findMSB(t); bitCount(n);
bitfieldReverse(t) >> 20; bitfieldExtract(n, 2, 3); bitfieldExtract(t, 1, 4);
bitfieldInsert(t, 5u, 3, 3); high >> 8; uaddCarry(~t, 9u, low) >> 12; low; sign(n); abs(n);
clamp(n, -3, 4); min(n, 2); int(-v / 3); mod(-v, 8); fract(s * 3); smoothstep(0.2, 0.8, s);
step(0.5, s); mix(v, 3, s); ldexp(s, n / 9); frexp(v, e); e; modf(v / 4, whole); whole;
roundEven(v / 2); inversesqrt(v); exp(s); log2(v); atan(s, 2.0); tanh(s); length(u);
normalize(u).y; cross(u, u.zxy).z; reflect(u, u.zyx).x; refract(normalize(u), u.yyy, 0.5).y;
faceforward(u, u, -u).x; determinant(m); inverse(m)[1][2]; (m * u).y; (u * m).z;
(m * transpose(m))[2][1]; outerProduct(u, u)[0][1]; (u + 1)[t % 3]; packUnorm4x8(vec4(s)) >> 24;
unpackHalf2x16(packHalf2x16(vec2(v, -v))).y; unpackSnorm2x16(t * 1000).x;
floatBitsToUint(v) >> 20; any(lessThan(u, vec3(0.3)))"""


def on_both(called, *arrays, **options):
    """The arrays after a call in the simulator, and after one on the driver."""
    ours, theirs = ([None if a is None else a.copy() for a in arrays] for _ in range(2))
    with simulated(partial=True):
        called(*ours, **options)
    called(*theirs, **options)
    return ours, theirs


def test_expressions_agree_with_the_driver():
    stores = (
        f"z[i * 64 + {at}] = float({each});" for at, each in enumerate(EXPRESSIONS.split(";"))
    )
    called = kernel(OPERANDS + "".join(stores), "layout(binding = 2) buffer Z { float z[]; };")
    ours, theirs = on_both(called, X, None, np.zeros((64, 64), np.float32), workgroups=1)
    np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-3, atol=1e-4)


def test_control_flow_agrees_with_the_driver():
    ours, theirs = on_both(kernel(FLOW, FLOW_HELPERS), X, X, workgroups=1)
    np.testing.assert_array_equal(ours[1], theirs[1])


@pytest.mark.drivers
def test_optimized_code_gives_the_same():
    code = shader_of(kernel(FLOW, FLOW_HELPERS)).code
    command = [shutil.which("spirv-opt"), "-O", "-", "-o", "-"]
    optimized = subprocess.run(command, input=code, capture_output=True, check=True).stdout
    y = np.zeros_like(X)
    with simulated():
        vknorm.Kernel(optimized)(y, workgroups=1)
    np.testing.assert_array_equal(y, run(FLOW, FLOW_HELPERS))


def test_blocks_constants_and_row_major_matrices():
    declarations = """layout(constant_id = 0) const int N = 2;
    const ivec2 BOTH = ivec2(N, 1) + 3;
    layout(binding = 2, row_major) uniform U { mat2x3 m; float list[3]; };
    layout(push_constant) uniform P { vec2 scale; };"""
    called = kernel("y[i] = (m * scale)[t % 3] + m[t % 2].z * list[t % 3] + BOTH.x;", declarations)
    block = {"m": [[1, 2, 3], [4, 5, 6]], "list": [7, 8, 9]}
    options = {"push": {"scale": (2, 3)}, "constants": {"N": 5}, "workgroups": 1}
    ours, theirs = on_both(called, None, X, block, **options)
    np.testing.assert_array_equal(ours[1], theirs[1])


def test_narrow_and_wide_types():
    declarations = """layout(binding = 2) buffer H { float16_t h[]; };
    layout(binding = 3) buffer B { int8_t b[]; }; layout(binding = 4) buffer W { uint64_t w[]; };"""
    body = """h[i] *= float16_t(0.1); b[i] = b[i] / int8_t(3);
    atomicAdd(w[t % 2], pack64(uvec2(1, t))); y[i] = float(double(x[i]) + 1e9lf - 1e9lf);"""
    h, b, w = X.astype(np.float16), np.arange(-32, 32, dtype=np.int8), np.zeros(2, np.uint64)
    np.testing.assert_array_equal(run(body, declarations, h, b, w), X)
    np.testing.assert_array_equal(h, X.astype(np.float16) * np.float16(0.1))
    np.testing.assert_array_equal(b, np.trunc(np.arange(-32, 32) / 3))
    assert w.tolist() == [(sum(range(k, 64, 2)) << 32) + 32 for k in (0, 1)]


def test_atomics_take_turns():
    body = """y[i] = atomicAdd(n[t % 2], 2); atomicMin(n[2], 5 - int(t));
    if (atomicCompSwap(n[3], int(t) / 2, int(t) / 2 + 1) == t / 2) atomicAdd(n[4], 1);"""
    n = np.zeros(5, np.int32)
    y = run(body, "layout(binding = 2) buffer N { int n[]; };", n)
    assert y.tolist() == [t // 2 * 2 for t in range(64)]
    assert n.tolist() == [64, 64, -58, 32, 32]


@pytest.mark.parametrize("size", SUBGROUP_SIZES)
def test_subgroups_of_each_size_with_inactive_lanes(size):
    body = """float v = x[i], swapped = subgroupQuadSwapVertical(v) + subgroupShuffleXor(v, 1);
    if (t % 3 == 0) return;
    uvec4 votes = subgroupBallot(v > 20);
    float all[] = float[](swapped, subgroupAdd(v), subgroupExclusiveAdd(v), subgroupMin(-int(t)),
      subgroupClusteredMax(v, 4), subgroupBroadcastFirst(v), float(subgroupElect()),
      subgroupBallotInclusiveBitCount(votes), float(subgroupAllEqual(v > 20)), gl_NumSubgroups,
      subgroupBallotFindMSB(subgroupBallot(true)), subgroupBallotBitCount(gl_SubgroupLtMask));
    for (int k = 0; k < 12; k++) z[i * 12 + k] = all[k];"""
    z = np.zeros((2, 200, 12), np.float32)
    declarations = "layout(binding = 2) buffer Z { float z[]; };"
    run(body, declarations, z, size=200, workgroups=2, subgroup_size=size)
    for t in (t for t in range(200) if t % 3):
        peers = [p for p in range(200) if p % 3 and p // size == t // size]
        v = np.array(peers) + 1
        assert z[0, t].tolist() == [
            (t ^ 2) + (t ^ 1) + 2, v.sum(), v[v <= t].sum(), -peers[-1],
            max(p + 1 for p in peers if p // 4 == t // 4), v[0], t == peers[0],
            (v[v <= t + 1] > 20).sum(), len(set(v > 20)) == 1, -(-200 // size),
            peers[-1] % size, t % size,
        ]  # fmt: skip


def test_images_agree_with_the_driver():
    called = vknorm.Kernel("""#version 450
    layout(local_size_x = 8, local_size_y = 8) in;
    layout(binding = 0) uniform sampler2D given;
    layout(binding = 1, rgba16f) writeonly uniform image2D made;
    layout(binding = 2, r32ui) uniform uimage2D counts;
    void main() {
      ivec2 at = ivec2(gl_GlobalInvocationID.xy);
      vec2 place = (at + 0.3) / textureSize(given, 0);
      vec4 sampled = textureLodOffset(given, place, 0, ivec2(-1, 1));
      sampled += textureGather(given, place, 1);
      imageStore(made, at, sampled + texelFetch(given, at % 3, 0));
      imageAtomicAdd(counts, at % imageSize(counts), at.x);
    }""")
    given = np.random.default_rng(0).integers(0, 256, (5, 7, 2), np.uint8)
    arrays = given, np.zeros((6, 7, 4), np.float16), np.zeros((2, 3, 1), np.uint32)
    ours, theirs = on_both(called, *arrays, workgroups=1)
    np.testing.assert_allclose(ours[1], theirs[1], atol=4e-3)
    np.testing.assert_array_equal(ours[2], theirs[2])


def test_views_and_one_array_for_two_bindings():
    data = np.arange(128, dtype=np.float32)
    with simulated():
        kernel("y[i] = -x[i];")(data[::2], data[::2], workgroups=1)
        with pytest.raises(AssertionError, match=r"a race on `y\[0\]`"):
            kernel("y[i] = x[63 - i];")(data[::2], data[::2], workgroups=1)
    assert data.tolist() == [k if k % 2 else -k for k in range(128)]


def test_printed_lines_and_coverage():
    body = """if (t < 2) debugPrintfEXT("%u: %d%% %.1v2f", t, -int(t), vec2(x[i], 0.5));
    if (x[i] < 0)
      y[i] = 1;"""
    first = source(body).split("\n").index("    if (x[i] < 0)") + 1
    with simulated(partial=True) as simulation:
        kernel(body)(X, X.copy(), workgroups=1)
        assert simulation.printed == ["0: 0% 1.0, 0.5", "1: -1% 2.0, 0.5"]
        assert simulation.uncovered == [f"<source>:{first + 1}: y[i] = 1;"]
        assert simulation.untaken == [f"<source>:{first}: never true: if (x[i] < 0)"]
        kernel(body)(-X, X.copy(), workgroups=1)
    assert simulation.uncovered == simulation.untaken == []


def test_a_line_of_one_string_does_not_cover_the_same_line_of_another():
    with simulated(partial=True) as simulation:
        for condition in "x[i] < 0", "x[i] >= 0":
            kernel(f"if ({condition})\ny[i] = 1;")(X, X.copy(), workgroups=1)
    assert [line.partition(": ")[2] for line in simulation.uncovered] == ["y[i] = 1;"]


def test_a_string_adds_up_its_coverage_over_defines():
    text = source("if (x[i] < LIMIT)\ny[i] = 1;")
    with simulated(partial=True) as simulation:
        for limit in 0, 1000:
            vknorm.Kernel(text, defines={"LIMIT": limit})(X, X.copy(), workgroups=1)
    assert simulation.uncovered == []


def test_what_it_cannot_interpret_is_refused_even_if_it_would_not_run():
    text = source("if (x[0] < 0) y[i] = clock2x32ARB().x;")
    called = vknorm.Kernel(text.replace("\n", "\n#extension GL_ARB_shader_clock : require\n", 1))
    message = "cannot be simulated: it uses the capability ShaderClockKHR"
    with simulated(), pytest.raises(vknorm.UnsupportedError, match=message):
        called(X, X.copy(), workgroups=1)


def test_bad_arguments():
    with (
        pytest.raises(ValueError, match="subgroup_size must be one of"),
        simulated(subgroup_size=5),
    ):
        pass
    with simulated(), pytest.raises(TypeError, match="x must be a NumPy array"):
        kernel("y[i] = -x[i];")(vknorm.asarray(X), X.copy(), workgroups=1)


def test_it_needs_no_driver(monkeypatch):
    monkeypatch.setenv("VKNORM_DEVICE", "no such device")
    script = f"""import numpy as np, vknorm.testing
y = np.ones(64, np.float32)
with vknorm.testing.simulated():
    vknorm.Kernel({source("y[i] = -x[i];")!r})(y, y, workgroups=1)
assert (y == -1).all()"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_sample_of_workgroups():
    x = np.ones((100, 64), np.float32)
    ranges = [(0, 0, x.nbytes), (1, 0, x.nbytes)]
    call = Call(shader_of(kernel("y[i] = -x[i];")), (100, 1, 1), {0: x, 1: 0 * x}, ranges)
    assert sample_within(call, 1e9) is None
    sample = sample_within(call, 30_000)
    assert (sample[0], sample[-1]) == (0, 99) and 2 < len(sample) < 50
    simulation = simulate(call, workgroups=sample)
    assert not simulation.is_complete
    assert np.flatnonzero(simulation.buffers[1].all(1)).tolist() == sample
    assert not simulate(call, most_work=1000).is_complete

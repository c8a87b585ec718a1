"""`guarded` notices each way in which a kernel can go wrong, and nothing else."""

import threading

import numpy as np
import pytest
import simulator_support
from kernel_support import kernel, pair, scaling, source
from support import assert_same_bits, normal, repeat_line

import vknorm
from vknorm.testing import _guards, guarded, simulated

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

N = "layout(push_constant) uniform P { uint n; };"
BOTH = (
    "layout(binding = 0) readonly buffer X { %s x[]; }; layout(binding = 1) buffer Y { %s y[]; };"
)
kinds = pytest.mark.parametrize(
    "move", [np.copy, lambda a: vknorm.asarray(a, a.dtype)], ids=["numpy", "array"]
)


def run(declarations, body, x, y, threads=None, **options):
    with guarded(**options):
        kernel(declarations + N, body)(x, y, push={"n": x.size}, threads=threads or x.size)
    return y


def failure(*arguments, **options):
    before = np.array(arguments[3])
    with pytest.raises(AssertionError) as caught:
        run(*arguments, **options)
    np.testing.assert_array_equal(arguments[3], before)
    return str(caught.value).splitlines()[0]


@pytest.fixture(autouse=True)
def nothing_has_warned(monkeypatch):
    monkeypatch.setattr(_guards, "_warned", set())


@pytest.fixture
def unsimulated(monkeypatch):
    """With no work allowed to the simulator, the driver's checks are left alone."""
    monkeypatch.setattr(_guards, "MOST_WORK", 0)
    monkeypatch.setattr(_guards, "_WORK_FOR_A_LINE", 0)
    with pytest.warns(RuntimeWarning, match="only the start of .* only checked on the driver"):
        yield


@pytest.fixture(params=["simulated", "unsimulated"])
def either_way(request):
    if request.param == "unsimulated":
        request.getfixturevalue("unsimulated")


# A body, the simulator's finding, and the driver's.
STRAYS = [
    (
        "if (i < n) y[i] = 0; y[9000] = 0;",
        "writes `y[9000]`, past the end of its 6 elements",
        "out of bounds: some invocation writes `y[9000]`, past the end of its 6 elements",
    ),
    (
        "if (i < n) y[int(i) - 1] = 0;",
        "writes `y[-1]`, before its start",
        "out of bounds: some invocation writes `y[-1]`, before the start of its 6 elements",
    ),
    (
        "if (i < n) y[i] = x[i - 1];",
        "reads `x[-1]`, before its start",
        "out of bounds: some invocation reads outside `x`: `y[0]` is nan and then 8",
    ),
    (
        "if (i < n) y[i] = x[n] < -9 ? 0 : 1;",
        "reads `x[6]`, past the end of its 6 elements",
        "out of bounds: some invocation reads outside `x`: `y[0]` is 1.0 and then 0.0",
    ),
    (
        "if (i + 2 < n) y[i] = x[i];",
        "the shader never wrote `y[4]`, nor others up to `y[5]`; partial=True allows that",
        "the shader never wrote `y[4]`, nor others up to `y[5]`; partial=True allows that",
    ),
]


@kinds
@pytest.mark.parametrize(("body", "finding"), [each[:2] for each in STRAYS])
def test_a_fault_is_named_and_changes_nothing(move, body, finding):
    found = failure(pair(), body, move(normal((2, 3))), move(np.zeros((2, 3), np.float32)))
    assert found.startswith("<source>:6: ") and found.endswith(finding)


@pytest.mark.parametrize(("body", "finding"), [each[::2] for each in STRAYS])
def test_the_driver_shows_it_where_the_simulator_does_not(unsimulated, body, finding):
    found = failure(pair(), body, normal((2, 3)), np.zeros((2, 3), np.float32))
    assert found.startswith(f"the kernel: {finding}")


def test_the_whole_message(device, request):
    with pytest.raises(AssertionError) as caught:
        run(pair(), "if (i < n - 1) y[i] = x[i];", normal(6), normal(6))
    assert str(caught.value) == (
        "<source>:6: the shader never wrote `y[5]`; partial=True allows that\n"
        "    void main() { uint i = gl_GlobalInvocationID.x; if (i < n - 1) y[i] = x[i]; }\n"
        "  call:   workgroups=(2, 1, 1) of (4, 1, 1), simulated\n" + repeat_line(device, request)
    )


def test_two_sources_of_the_same_code_keep_their_own_lines():
    text = source(pair(), "y[i] = x[i];")
    for called, line in (vknorm.Kernel(text), 6), (vknorm.Kernel(text.replace("\n", "\n\n", 1)), 7):
        with guarded(), pytest.raises(AssertionError, match=f"^<source>:{line}: "):
            called(normal(3), normal(3), threads=3)


# Each row is a body, in which the blamed line says "here", and the cause.
HIDDEN_BY_DRIVERS = {
    "the README's square": (
        "uint threads = gl_NumWorkGroups.x * gl_WorkGroupSize.x;\n"
        "for (uint k = i; k <= y.length(); k += threads) y[k] *= y[k]; // here",
        "out of bounds: invocation 0 reads `y[64]`, past the end of its 64 elements",
    ),
    "a read that only feeds a comparison": (
        "y[i] = float(x[i + 1] == x[i]); // here",
        "out of bounds: invocation 63 reads `x[64]`",
    ),
    "a return before a barrier": (
        "if (t >= 60) return;\nbarrier(); // here\ny[i] = 1;",
        "a barrier that only 60 of 64 invocations reach",
    ),
    "shared memory that nothing wrote": (
        "if (t < 60) part[t] = 2; barrier();\nfloat v = part[63 - t]; // here\ny[i] = v;",
        "an undefined value, from a read of the shared `part[...]`, which was never set",
    ),
    "a shared array at index -1": (
        "part[t] = x[i]; barrier();\ny[i] = part[int(t) - 1]; // here",
        "out of bounds: invocation 0 reads `part[-1]`",
    ),
    "a dropped barrier in a tree's last steps": (
        "part[t] = x[i]; barrier();\nfor (uint s = 32; s > 0; s /= 2) {\n"
        "if (t < s) part[t] += part[t + s]; // here\nif (s > 4) barrier(); }\n"
        "barrier(); y[i] = part[0];",
        "a race on the shared `part[2]`: invocation 0 reads it, and invocation 2 wrote it",
    ),
    "a value broadcast with no barrier": (
        "if (t == 0) part[0] = x[5];\ny[i] = part[0]; // here",
        "a race on the shared `part[0]`: invocation 1 reads it, and invocation 0 wrote it",
    ),
    "a barrier in a loop that some leave early": (
        "y[i] = 0; for (uint k = t; k < 100; k += 64) {\nbarrier(); // here\ny[i] += 1; }",
        "a barrier that only 36 of 64 invocations reach",
    ),
    "a local that was never set": (
        "float sum;\nsum += x[i]; // here\ny[i] = sum;",
        "an undefined value, from a read of `sum`, which was never set",
    ),
    "pow of a negative": (
        "float v = pow(x[i] - 2, 2); // here\ny[i] = v;",
        "an undefined value, from `pow` of a negative number",
    ),
    "a remainder by zero": (
        "uint r = 7 % t; // here\ny[i] = r;",
        "an undefined value, from `%` by zero",
    ),
}
X = np.arange(1, 65, dtype=np.float32)
BALLOT = """uint count = bitCount(subgroupBallot(x[i] > 9).x);
part[t] = subgroupElect() ? count : 0; barrier();
float sum = 0; for (uint k = 0; k < 64; k++) sum += part[k];
y[i] = sum; // here"""


def blame(body, **options):
    """Return the message, which must start with the line that says "here"."""
    lines = simulator_support.source(body).split("\n")
    number = next(n for n, line in enumerate(lines, 1) if "// here" in line)
    with pytest.raises(AssertionError, match=f"^<source>:{number}: ") as caught:
        simulator_support.kernel(body)(X, X.copy(), workgroups=1, **options)
    return str(caught.value)


@pytest.mark.parametrize("name", HIDDEN_BY_DRIVERS)
def test_a_fault_that_drivers_hide_has_its_cause_and_no_excuse(name, vk_device):
    body, cause = HIDDEN_BY_DRIVERS[name]
    message = blame(body)
    assert cause in message and "allows" not in message
    with guarded(partial=True, repeatable=False):
        assert blame(body) == message


def test_a_ballot_read_as_32_bits(vk_device):
    message = blame(BALLOT)
    assert "depends on the subgroup size: `y[0]` is 55.0 with 4 and 23.0 with 64" in message
    assert "subgroupBallot(x[i] > 9).x" in message
    for options in {"subgroup_sizes": (16, 32)}, {"repeatable": False}:
        with guarded(**options):
            simulator_support.kernel(BALLOT)(X, y := X.copy(), workgroups=1)
        assert (y == 55).all()


@pytest.mark.parametrize(
    ("profile", "options", "size"),
    [
        (None, {}, 4),
        (None, {"subgroup_sizes": 32}, 32),
        ("intel", {}, 8),
        ("adreno-740", {}, 64),
        ("intel", {"subgroup_sizes": (4, 16)}, 16),
        ("apple", {"subgroup_sizes": (16,)}, 16),
    ],
)
def test_a_profile_has_its_own_subgroup_sizes(profile, options, size):
    with vknorm.Device(profile=profile) as device, guarded(**options):
        message = blame("y[i + 1] = subgroupAdd(x[i]); // here", device=device)
    assert f"simulated with subgroups of {size}," in message


def test_a_fault_at_a_later_size_is_found_when_results_may_differ():
    body = "y[subgroupAdd(1)] = 1; // here"
    with guarded(partial=True, repeatable=False):
        assert "subgroups of 64" in blame(body)


@pytest.mark.parametrize("sizes", [(), (32, 48), "32", None])
def test_bad_sizes(sizes):
    with pytest.raises(ValueError, match="subgroup_sizes must be"), guarded(subgroup_sizes=sizes):
        pass


def test_printed_lines_come_once_and_before_a_failure(capsys):
    body = """if (t == 1) debugPrintfEXT("%.0f", subgroupAdd(0) + x[i]);
    y[i + 1] = 1; // here"""
    with guarded():
        blame(body)
    assert capsys.readouterr().out == "2\n"
    with guarded(partial=True):
        simulator_support.kernel(body)(-X, normal(65), workgroups=1)
    assert capsys.readouterr().out == "-2\n"


def test_what_cannot_be_simulated_warns_once_and_gets_the_drivers_checks(monkeypatch):
    monkeypatch.delitem(vknorm._simulator.program._TRANSLATORS, "Degrees")
    declarations, body = pair(), "y[i] = degrees(x[i]);"
    message = "the kernel cannot be simulated: it uses the instruction Degrees. It is only checked"
    with pytest.warns(RuntimeWarning, match=message):
        y = run(declarations, body, np.full(4, np.pi, np.float32), normal(4))
    np.testing.assert_allclose(y, 180, rtol=1e-5)
    assert "writes `y[3]`, past the end" in failure(declarations, body, normal(3), normal(3))


@pytest.fixture
def sampled(monkeypatch):
    """So little work is allowed that a call of 8,000 workgroups of 4 is too much."""
    monkeypatch.setattr(_guards, "MOST_WORK", 100_000)
    message = r"the simulator ran [\d,]+ of its 8,000 workgroups, with the first and the last\."
    with pytest.warns(RuntimeWarning, match=message) as caught:
        yield normal(32_000), normal(32_000)
    assert len(caught) == 1


def test_a_sample_has_the_last_workgroup(sampled):
    declarations, body = pair(), "y[i] = x[i] + 1 / (n - 1 - i);"
    assert "by zero, reaches `y[31999]`" in failure(declarations, body, *sampled)
    for _ in range(2):
        x, y = sampled
        np.testing.assert_array_equal(run(declarations, "y[i] = -x[i];", x, y), -x)


def test_a_fault_outside_the_sample_still_gets_its_line(sampled):
    found = failure(pair(), "y[i == 20001 ? n : i] = x[i];", *sampled)
    assert found.startswith("<source>:6: out of bounds: invocation 1 of workgroup 5000 writes")


@pytest.mark.parametrize("repeatable", [True, False])
def test_integers_past_the_end_stay_small_enough_to_count_with(unsimulated, repeatable):
    body = "for (int k = 0; k < x[i]; k++) atomicAdd(y[0], 1);"
    found = failure(
        BOTH % ("int", "int"), body, np.int32([1, 2, 3]), np.int32([0]), repeatable=repeatable
    )
    assert found.endswith("reads outside `x`: `y[0]` is 10 and then 6, as what lies there changes")


@pytest.fixture
def racing(monkeypatch):
    """Whether real threads race is up to the machine, so each run's first result is changed."""
    loaded, count = vknorm.testing._arena.Arena.loaded, iter(range(1, 999))

    def varying(arena, *arguments):
        def run(memory):
            arena.bytes(end := loaded(arena, *arguments)(memory), 1)[0] += next(count)
            return end

        return run

    monkeypatch.setattr(vknorm.testing._arena.Arena, "loaded", varying)


def test_atomics_get_a_second_run_on_the_driver(racing):
    arguments = BOTH % ("int", "int"), "atomicAdd(y[0], 1);", np.int32([0]), np.int32([0])
    assert failure(*arguments) == (
        "the kernel: two runs differ: `y[0]` is 5 and then 8; if atomics explain that, "
        "repeatable=False allows it"
    )
    assert run(*arguments, repeatable=False).tolist() == [4]


def test_a_stray_read_shows_among_bits_that_differ(racing, unsimulated):
    found = failure(pair(), "if (i < n) y[i] = x[i + 1];", normal(6), normal(6), repeatable=False)
    assert "reads outside `x`: `y[5]` is nan and then" in found


HALVES = """if (i >= n) return;
uint s = i % 2 * 16, bits = packHalf2x16(vec2(x[i], 0)) << s;
atomicAnd(y[i / 2], ~(0xffffu << s)); atomicOr(y[i / 2], bits);"""


@kinds
@pytest.mark.parametrize(
    ("declarations", "body", "y"),
    [
        (BOTH % ("float", "float"), "if (i < n) { y[i] = x[i]; y[i] *= 2; }", normal(5)),
        (BOTH % ("float", "float"), "if (i < 2) y[i] += x[i];", normal(5)),
        (BOTH % ("float", "uint"), "if (i < n) atomicAdd(y[0], i);", np.uint32([7, 7])),
        (BOTH % ("float", "uint"), HALVES, normal(5, "float16")),
        (pair("float", "uint"), "if (2 * i < n) y[i] = 0x3c003c00u;", normal(5, "float16")),
        (pair(), "if (i < y.length()) y[i] = x.length();", normal(5)),
        (pair("float", "vec3"), "if (i < 2) y[i] = vec3(x[i]);", normal((2, 4))),
        (pair(), "if (i < n) y[i] = uintBitsToFloat(0x7fc27fc2u);", normal(5)),
        (pair(), "if (i < y.length()) y[i] = x[i];", normal(0)),
    ],
    ids=[
        "reads back",
        "accumulates",
        "counts",
        "shares a word",
        "half a word",
        "length",
        "padding",
        "poison",
        "empty",
    ],
)
def test_no_false_alarm_and_the_same_result(either_way, move, declarations, body, y, device):
    x, plain, before = normal(5, seed=1), move(y), device.counters()
    kernel(declarations + N, body)(move(x), plain, push={"n": 5}, threads=5)
    between = device.counters()
    got = run(declarations, body, move(x), move(y))
    assert (
        device.counters()["dispatches"] - between["dispatches"]
        == between["dispatches"] - before["dispatches"]
    )
    assert_same_bits(got, plain)


def test_views_and_one_array_at_two_bindings(either_way):
    x = normal((3, 4))
    for move in np.copy, vknorm.asarray:
        a = move(x)
        with guarded():
            scaling()(a.T, a.T, push={"n": 6, "a": 2}, threads=6)
        np.testing.assert_array_equal(a, (x.T.ravel() * ([2] * 6 + [1] * 6)).reshape(4, 3).T)


def test_two_views_with_one_start_keep_their_own_lengths(either_way):
    declarations = pair() + "layout(binding = 2) readonly buffer Z { float z[]; };"
    a, y = vknorm.asarray(X), np.zeros(4, np.float32)
    with guarded():
        kernel(declarations, "y[i] = x[i] + z[i + 60];")(a[:4], y, a, threads=4)
    assert y.tolist() == [62, 64, 66, 68]


@kinds
def test_one_array_at_two_bindings_can_race_with_itself(move):
    a = move(X)
    with guarded(), pytest.raises(AssertionError, match=r"a race on `y\[0\]`"):
        kernel(pair(), "y[i] = x[63 - i];")(a, a, threads=64)


def test_a_uniform_block_and_bindings_that_are_not_used(either_way):
    declarations = pair() + "layout(binding = 2) uniform U { float a; };"
    y = np.zeros(4, np.float32)
    with guarded():
        kernel(declarations, "y[i] = a;")(None, y, {"a": 3}, threads=4)
    assert y.tolist() == [3] * 4


@kinds
def test_an_image(either_way, move):
    called = kernel(
        "layout(binding = 0, r32f) writeonly uniform image1D y;" + N,
        "if (i < n && i < imageSize(y)) imageStore(y, int(i), vec4(1));",
    )
    with guarded():
        called(move(normal((5, 1))), push={"n": 5}, threads=5)
        with pytest.raises(AssertionError, match=r"never wrote `y\[4\](\[0\])?`;"):
            called(move(normal((5, 1))), push={"n": 4}, threads=5)


def half(x, y):
    scaling()(x, y, push={"n": 2, "a": 3}, threads=4)


def test_what_is_not_guarded():
    x, y = vknorm.asarray(np.ones(4)), vknorm.zeros(4)
    with guarded():
        with guarded(partial=True):
            half(x, y)
        (thread := threading.Thread(target=half, args=(x, y[::-1]))).start()
        thread.join()
        with pytest.raises(AssertionError, match="never wrote"):
            half(x, y)
    half(x, y)
    assert y.numpy().tolist() == [3] * 4


@kinds
def test_a_kernel_in_a_graph_is_checked_on_the_values_of_each_replay(either_way, move):
    scatter = kernel(BOTH % ("int", "float"), "y[x[i]] = 1;")

    def marked(places):
        y = vknorm.zeros(4)
        scatter(places + 1, y, threads=4)
        return y * 2

    graph = vknorm.capture(marked, np.zeros(4, np.int32))
    with guarded():
        assert graph(move(np.int32([2, 1, 0, -1]))).tolist() == [2] * 4
        with pytest.raises(AssertionError, match=r"writes `y\[4\]`, past the end of its 4"):
            graph(move(np.int32([0, 1, 2, 3])))


def test_a_guarded_replay_gives_what_a_plain_one_does(device):
    """It has frozen data, a live Array, a number, views, two kernels and a dead call between."""
    state, weight = vknorm.zeros(8), np.float32([1, 2, 3, 4])

    def step(x, number):
        scaled = vknorm.empty(4)
        scaling()(weight, scaled, push={"n": 4, "a": 3}, threads=4)
        np.exp(scaled)
        scaling()((scaled + x * number)[::-1], state[1::2], push={"n": 4, "a": 2}, threads=4)
        return state + 1

    x = vknorm.asarray(np.ones(4))
    graph = vknorm.capture(step, x, 0.0)
    before = device.counters()["downloads"]
    with guarded():
        result = graph(x, 5.0)
    assert device.counters()["downloads"] == before
    assert result.tolist() == graph(x, 5.0).tolist() == [1, 35, 1, 29, 1, 23, 1, 17]


def test_simulated_refuses_a_graph_whose_kernels_it_would_not_see():
    x, y = vknorm.asarray(np.ones(4)), vknorm.zeros(4)
    with_kernel, without = vknorm.capture(half, x, y), vknorm.capture(lambda x: -x, x)
    with simulated():
        assert without(x).tolist() == [-1] * 4
        with pytest.raises(vknorm.UnsupportedError, match=r"replay it under guarded\(\)"):
            with_kernel(x, y)
    assert y.tolist() == [0] * 4


def test_within_simulated_it_still_allows_partial_output():
    x, y = np.ones(4, np.float32), np.zeros(4, np.float32)
    with simulated():
        with guarded(partial=True):
            half(x, y)
        with pytest.raises(AssertionError, match="never wrote"):
            half(x, y)
    assert y.tolist() == [3, 3, 0, 0]

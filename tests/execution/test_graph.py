"""Recording calls with `capture`, and replaying them."""

import collections
import gc
import pickle
import threading

import numpy as np
import pytest
from support import DTYPES, PLANS, affine, assert_same_bits, normal, on, raises, table

import vknorm
from vknorm._api.device import engine_of
from vknorm._execution import engine
from vknorm.testing import assert_accurate

pytestmark = pytest.mark.filterwarnings("error")

SHAPE = (2, 6, 4, 8)
KINDS = {"numpy": np.array, "device": vknorm.asarray}
VALUES = affine(6)


def block(x):
    """Each operation once, with views and temporaries between them."""
    h = vknorm.group_norm(x, 2, **VALUES, activation="silu")
    h = vknorm.local_response_norm(h, 3, out=h)
    scale, shift = vknorm.coefficients(*vknorm.moments(h.reshape(2, 3, -1), -1), **VALUES)
    h = vknorm.instance_norm(vknorm.scale_shift(h, scale, shift), residual=x)
    h = vknorm.batch_norm(vknorm.normalize(h), VALUES["bias"], VALUES["weight"])
    return vknorm.rms_norm(vknorm.layer_norm(h, 8)[:, 1:], 8)


def norm(x):
    return vknorm.layer_norm(x, 8)


@pytest.mark.slow
@table(every=2, plan=PLANS, dtype=["float32", "float16"])
def test_a_replay_gives_the_bits_of_the_calls(plan, dtype):
    with on(plan):
        graph = vknorm.capture(block, vknorm.empty(SHAPE, dtype))
        for seed in range(2):
            x = vknorm.asarray(normal(SHAPE, dtype, seed=seed))
            assert_same_bits(graph(x), block(x))


@table(captured=KINDS, replayed=KINDS, shape=[SHAPE, (1 << 16, 8)])
def test_results_are_fresh_and_of_the_first_arguments_kind(captured, replayed, shape):
    graph = vknorm.capture(norm, KINDS[captured](normal(shape)))
    inputs = [KINDS[replayed](normal(shape, seed=seed)) for seed in range(3)]
    for x, y in zip(inputs, [graph(x) for x in inputs], strict=True):
        assert type(y) is type(x)
        assert_same_bits(y, norm(x))


def test_results_that_are_arguments_or_live_arrays_are_fresh_too():
    live, x = vknorm.empty(SHAPE), vknorm.asarray(normal(SHAPE))
    graph = vknorm.capture(lambda x: (vknorm.layer_norm(x, 8, out=live), x[1]), x)
    y, row = graph(x)
    expected = norm(x)
    graph(vknorm.scale_shift(x, -np.ones(6), out=x))
    assert_same_bits(y, expected)
    assert_same_bits(row, normal(SHAPE)[1])
    assert_same_bits(live, norm(x))


@table(kind=KINDS)
def test_scalars_never_change_as_arguments_or_as_results(kind):
    def plus_one(x, total):
        total += 1
        return total + x.sum()

    x = KINDS[kind]([2, 3])
    first = x[0]
    alone = vknorm.capture(plus_one, x, first)(x, first)
    (listed,) = vknorm.capture(lambda x: [x.sum()], x)(x)
    for result in alone, listed:
        result += 10
    assert {first, alone, listed} == {2, 8, 5}


def test_results_keep_their_structure():
    Pair = collections.namedtuple("Pair", "mean var")
    x = normal(SHAPE)

    def fn(x):
        y = norm(x)
        return {"pair": Pair(*vknorm.moments(x, -1)), "views": [y, y.T[1:], None]}

    got, expected = vknorm.capture(fn, x)(x), fn(x)
    assert (list(got), type(got["pair"]), got["views"].pop()) == (["pair", "views"], Pair, None)
    for key in got:
        for a, b in zip(got[key], expected[key], strict=False):
            assert_same_bits(a, b)


def test_capturing_runs_nothing_and_replaying_does_not_call_the_function():
    calls, x = [], vknorm.asarray(normal(SHAPE))

    def fn(x):
        calls.append(x.shape)
        vknorm.layer_norm(x, 8, out=x)

    graph = vknorm.capture(fn, x)
    assert_same_bits(x, normal(SHAPE))
    assert (graph(x), calls) == (None, [SHAPE])


def test_numpy_parameters_are_frozen_and_arrays_stay_live():
    x, scale, shift = np.ones((1, 2)), np.float32([2, 3]), vknorm.asarray([10.0, 20.0])
    graph = vknorm.capture(lambda x: vknorm.scale_shift(x, scale, shift), x)
    scale[...] = 0
    assert graph(x).tolist() == [[12, 23]]
    vknorm.scale_shift([[1, 1]], [100, 200], out=shift[None])
    assert graph(x).tolist() == [[102, 203]]


def test_a_graph_keeps_its_live_arrays():
    held = [vknorm.asarray([2.0, 3.0])]
    graph = vknorm.capture(lambda x: vknorm.scale_shift(x, held[0]), [[1, 1]])
    held[0] = None
    gc.collect()
    held[0] = vknorm.asarray([0, 0])
    assert graph([[1, 1]]).tolist() == [[2, 3]]


def test_coefficients_of_frozen_statistics():
    def fn(x):
        return vknorm.scale_shift(x, *vknorm.coefficients(VALUES["bias"], VALUES["weight"]))

    x = normal(SHAPE)
    with vknorm.Device() as other:
        assert_same_bits(vknorm.capture(fn, x, device=other)(x), fn(x))


def test_arrays_made_inside_start_afresh_in_each_replay():
    def fn(x):
        stream, out = vknorm.asarray(np.ones(SHAPE)), vknorm.empty(SHAPE, "float16")
        return vknorm.rms_norm(x, 8, residual=stream, sum_out=stream, out=out), stream

    x = vknorm.asarray(normal(SHAPE))
    graph = vknorm.capture(fn, x)
    for replayed in graph(x), graph(x):
        for got, expected in zip(replayed, fn(x), strict=True):
            assert_same_bits(got, expected)


def test_a_graph_without_arguments_updates_its_live_arrays():
    counter = vknorm.asarray([[0.0]])
    graph = vknorm.capture(lambda: vknorm.scale_shift(counter, [1], [1], out=counter))
    results = [graph() for _ in range(3)]
    assert [a.numpy().item() for a in (*results, counter)] == [1, 2, 3, 3]


LAYOUTS = {
    "same": ((2, 6, 4, 8), lambda a: a),
    "transposed": ((2, 4, 8, 6), lambda a: a.transpose(0, 3, 1, 2)),
    "padded": ((2, 6, 4, 11), lambda a: a[..., 1:9]),
    "offset": ((3, 6, 4, 8), lambda a: a[1:]),
    "reversed": ((2, 6, 4, 8), lambda a: a[:, ::-1]),
}


@table(kind=KINDS, captured=["same", "transposed", "padded"], replayed=LAYOUTS)
def test_in_place_writes_reach_an_argument_of_any_strides(kind, captured, replayed):
    def fn(x, stream):
        return vknorm.rms_norm(x, 8, residual=stream, sum_out=stream)

    shape, take = LAYOUTS[captured]
    graph = vknorm.capture(fn, *[take(vknorm.empty(shape))] * 2)
    shape, take = LAYOUTS[replayed]
    x, host = take(normal(shape, seed=1)), normal(shape)
    memory = KINDS[kind](host)
    for _ in range(2):
        y = graph(take(KINDS[kind](normal(shape, seed=1))), take(memory))
        assert_accurate(y, "rms_norm", x, 8, residual=take(host))
        take(host)[...] += x
        np.testing.assert_allclose(memory, host, rtol=0, atol=1e-6)


def test_other_host_data_counts_as_float32():
    graph = vknorm.capture(norm, np.zeros((1, 8)))
    assert_same_bits(graph([range(8)]), norm(np.arange(8)[None]))


def test_an_empty_batch():
    x = np.empty((0, 8), DTYPES["bfloat16"])
    assert_same_bits(vknorm.capture(norm, x)(x), x)


def chain(x):
    for _ in range(25):
        x = vknorm.layer_norm(vknorm.group_norm(x, 2, **VALUES), 8)
    return x


@table(kind=KINDS, plan=[None, "gpu", "minimum"])
def test_50_small_calls_replay_without_planning_in_one_submission(device, monkeypatch, kind, plan):
    x = KINDS[kind](normal(SHAPE))
    with on(plan):
        graph, expected = vknorm.capture(chain, x), np.asarray(chain(x))
    device.synchronize()
    session = engine_of(device).session
    before = session.stream.queue.submitted, session.pipelines.compiled
    monkeypatch.setattr(engine, "prepare", lambda *_: pytest.fail("the replay planned a call"))
    assert_same_bits(graph(x), expected)
    assert (session.stream.queue.submitted - 1, session.pipelines.compiled) == before


def test_a_graph_longer_than_a_submission():
    def count(x):
        for _ in range(1200):
            x = vknorm.scale_shift(x, one, one)
        return x

    one = vknorm.asarray([1])
    assert vknorm.capture(count, [[0]])([[5]]).item() == 1205


def test_temporaries_share_memory_and_a_dropped_graph_frees_its_own():
    with vknorm.Device() as device:
        x = vknorm.asarray(normal((2, 6, 8192, 8)), device=device)
        used = device.memory_stats()["used_bytes"]
        graph = vknorm.capture(chain, x)
        graph(x)
        stats = device.memory_stats()
        assert stats["used_bytes"] + stats["cached_bytes"] < 8 * x.nbytes
        del graph
        assert device.memory_stats()["used_bytes"] == used


def test_other_threads_are_not_recorded():
    results = []

    def fn(x):
        thread = threading.Thread(target=lambda: results.append(norm(normal(SHAPE))))
        thread.start()
        thread.join()
        return norm(x)

    assert_same_bits(vknorm.capture(fn, normal(SHAPE))(normal(SHAPE)), *results)


def test_repr(device):
    graph = vknorm.capture(norm, np.ones((2, 8), np.float16))
    assert repr(graph) == f"<vknorm.Graph of float16 (2, 8) on {device.info.name}>"


@table(kind=KINDS, case=[((3, 8), "float32"), ((16,), "float32"), ((2, 8), "float16")])
def test_another_shape_or_dtype_is_refused_and_nothing_runs(kind, case):
    shape, dtype = case
    x = KINDS[kind](normal((2, 8)))
    graph = vknorm.capture(lambda x, other: vknorm.layer_norm(other, 8, out=x), x, x)
    message = (
        f"array 1 must be float32 of shape (2, 8), as when it was captured; got {dtype} of shape "
        f"{shape}"
    )
    with raises(ValueError, message):
        graph(x, KINDS[kind](normal(shape, dtype)))
    assert_same_bits(x, normal((2, 8)))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([[1.0] * 8] * 2, "array 0 must be a NumPy array or a vknorm.Array; got list"),
        (
            np.ones((2, 8), np.int64),
            "this Graph writes to array 0, so it must have a floating-point dtype; got int64",
        ),
        (np.broadcast_to(1.0, (2, 8)), "array 0 must be writable; got a read-only array"),
        (
            np.lib.stride_tricks.as_strided(np.ones(8), (2, 8), (0, 8)),
            "array 0 must have its own memory for each element; got a broadcast view",
        ),
    ],
    ids=["list", "integers", "read-only", "broadcast"],
)
def test_a_written_argument_must_be_writable(value, message):
    graph = vknorm.capture(lambda x: vknorm.layer_norm(x, 8, out=x), np.ones((2, 8)))
    with raises(ValueError, message):
        graph(value)


OVERLAP = (
    "array {} overlaps {}, and this Graph writes to one of them; pass a copy, or capture a "
    "function that takes that memory once"
)


@table(kind=KINDS)
def test_a_written_argument_must_not_overlap_another(kind):
    memory = KINDS[kind](normal((4, 8)))
    graph = vknorm.capture(lambda x, y: vknorm.layer_norm(x, 8, out=y), memory[:2], memory[2:])
    with raises(ValueError, OVERLAP.format(1, "array 0")):
        graph(memory[:2], memory[1:3])
    graph(memory[:2], memory[2:])
    assert_same_bits(memory, np.vstack([normal((4, 8))[:2], norm(normal((4, 8))[:2])]))


def test_arguments_that_are_only_read_may_be_one_array():
    x = vknorm.asarray(normal((2, 8)))
    graph = vknorm.capture(lambda a, b: vknorm.layer_norm(a, 8, x[0], residual=b), x, x)
    assert_same_bits(graph(x, x), vknorm.layer_norm(x, 8, x[0], residual=x))


def test_an_argument_must_not_overlap_a_live_array_if_either_is_written():
    memory = vknorm.asarray(normal((4, 8)))
    writes_live = vknorm.capture(lambda x: vknorm.layer_norm(x, 8, out=memory[:2]), memory[2:])
    reads_live = vknorm.capture(lambda x: vknorm.layer_norm(memory[:2], 8, out=x), memory[2:])
    for graph in writes_live, reads_live:
        with raises(ValueError, OVERLAP.format(0, "an Array that the captured function refers to")):
            graph(memory[1:3])
    writes_live(memory[2:])
    assert_same_bits(memory[:2], norm(normal((4, 8))[2:]))


INSIDE = "inside vknorm.capture, {} must be a vknorm.Array; got ndarray"
RETURN = "fn must return Arrays, or tuples, lists or dicts of them; got"


@pytest.mark.parametrize(
    ("fn", "kind", "message"),
    [
        (lambda x: norm(np.ones(8)), ValueError, INSIDE.format("x")),
        (lambda x: vknorm.layer_norm(x, 8, out=np.ones(8)), ValueError, INSIDE.format("out")),
        (lambda x: vknorm.rms_norm(x, 8, sum_out=np.ones(8)), ValueError, INSIDE.format("sum_out")),
        (lambda x: [x, 3], ValueError, f"{RETURN} int"),
        (
            lambda x: vknorm.layer_norm(x, 4),
            ValueError,
            "normalized_shape must be the last axes of x's shape (8,); got (4,)",
        ),
        (
            lambda x: np.asarray(norm(x)) + 1,
            vknorm.Error,
            "an Array cannot be read inside vknorm.capture, which only records calls. Use np.where "
            "for a condition, and make an Array of any NumPy array that it indexes or is "
            "written to",
        ),
        (
            lambda x: vknorm.capture(norm, x),
            vknorm.Error,
            "vknorm.capture cannot be nested; call the inner function directly",
        ),
        (None, TypeError, "fn must be callable; got NoneType"),
    ],
)
def test_a_mistake_while_capturing_ends_the_capture(fn, kind, message):
    with raises(kind, message):
        vknorm.capture(fn, np.ones(8))
    assert type(norm(np.ones(8))) is np.ndarray


def test_other_mistakes():
    graph = vknorm.capture(norm, np.ones(8))
    with raises(ValueError, "this Graph takes as many arguments as it was captured with, 1; got 0"):
        graph()
    with raises(TypeError, "array 0 must hold real numbers; got dtype complex128"):
        graph(np.ones(8, complex))
    with raises(TypeError, "array 0 must be an array; got None"):
        vknorm.capture(norm, None)
    with raises(TypeError, "array 0 must be an array; got None"):
        graph(None)
    with raises(ValueError, "fn must take or use at least one Array; it had none"):
        vknorm.capture(lambda: None)
    with raises(TypeError, "make a Graph with vknorm.capture"):
        vknorm.Graph(norm, x=None)
    with raises(TypeError, "a Graph cannot be pickled or copied; capture its function again"):
        pickle.dumps(graph)
    message = (
        "a Graph cannot be replayed inside vknorm.capture or vknorm.benchmark; "
        "use its function instead"
    )
    with raises(vknorm.Error, message):
        vknorm.capture(graph, np.ones(8))


def test_a_stand_in_has_no_values_outside_its_capture():
    kept = []
    graph = vknorm.capture(lambda x: kept.extend([x, norm(x), vknorm.empty(8)]), np.ones(8))
    message = "{} was made inside vknorm.capture and has no values; use the Graph's results"
    for a in kept:
        for name, use in {
            "this Array": lambda a: a.numpy(),
            "x": norm,
            "array 0": graph,
            "weight": lambda a: vknorm.capture(lambda x: vknorm.layer_norm(x, 8, a), np.ones(8)),
            "a result of fn": lambda a: vknorm.capture(lambda: a),
        }.items():
            with raises(vknorm.Error, message.format(name)):
                use(a)


def test_a_graph_belongs_to_one_device(device):
    here = vknorm.asarray(np.ones(8))
    with vknorm.Device() as other:
        graph = vknorm.capture(norm, np.ones(8), device=other)
        there = vknorm.asarray(here, device=other)
        assert graph(there).device is other
        with raises(
            ValueError,
            f"array 0 lives on another Device ({device!r}) than this Graph ({other!r}); "
            "move it with vknorm.asarray(a, device=...)",
        ):
            graph(here)
        with raises(
            ValueError, f"a Graph runs on one Device; got {device!r} and another, {other!r}"
        ):
            vknorm.capture(lambda x: (norm(x), norm(there)), here)
    closed = f"this Device ({device.info.name}) was closed, and its arrays with it"
    with raises(vknorm.Error, closed):
        graph(np.ones(8))

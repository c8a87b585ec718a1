"""`vknorm bench`: what it checks, skips and reports. Speed itself is never asserted."""

import functools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from command_line import vknorm_command
from runtime.rigs import session_of

import vknorm
from vknorm._api import benchmark as timing
from vknorm._bench import expressions, report, workloads
from vknorm._bench.measure import Row, measure
from vknorm._bench.workloads import Workload, standard_workloads

SMALL = ["--shape", "2,8,5,5", "--num-groups", "4"]


def bench(*arguments):
    return vknorm_command(" ".join(["bench", *arguments]))


@pytest.fixture(autouse=True)
def no_warm_up(monkeypatch, tmp_path):
    monkeypatch.setattr(timing, "WARM_UP_SECONDS", 0)
    monkeypatch.chdir(tmp_path)


def test_the_standard_workloads_are_twenty_in_two_dtypes():
    rows = standard_workloads()
    assert len({(row.name, row.dtype) for row in rows}) == len(rows) == 40
    assert rows[3] == Workload(
        "sd15-unet-32-temb", "group_norm", (2, 640, 32, 32), "float16", "NCHW", 32, "silu", True
    )


def test_a_second_tensor_counts_among_the_bytes_of_the_copy(monkeypatch, device):
    copied = []
    monkeypatch.setattr(timing, "_yardstick", lambda x, *_: copied.append(x.size) or x.copy())
    assert measure(Workload("", "gated_rms_norm", (4, 64)), device).status == "ok"
    assert set(copied) == {4 * 64 * 3 // 2}


def test_the_rows_of_arrays_are_checked_and_count_their_bytes(monkeypatch):
    monkeypatch.setattr(expressions, "SIDE", 16)
    for name, each in expressions.EXPRESSIONS.items():
        inputs = [i if isinstance(i, str) else [min(n, 8) for n in i] for i in each.inputs]
        inputs = tuple(i if isinstance(i, str) else tuple(i) for i in inputs)
        monkeypatch.setitem(expressions.EXPRESSIONS, name, each._replace(inputs=inputs))
    status, _, err = bench("--arrays", "--dtype", "float16", "--json", "t.json")
    rows = {row["name"]: row for row in json.loads(Path("t.json").read_text())["rows"]}
    assert (status, err, list(rows)) == (0, "", list(expressions.EXPRESSIONS))
    workload = Workload("where", "expression", (16, 16), "float16")
    assert expressions.measure_expression(workload, vknorm.default_device()).tensors == 3.5

    wrong = expressions.Expression(lambda xp, x: x * (1.01 if type(x) is vknorm.Array else 1))
    monkeypatch.setitem(expressions.EXPRESSIONS, "exp", wrong)
    status, out, _ = bench("--arrays", "--filter", "exp", "--dtype", "float16")
    assert status == 1 and "elements differ from NumPy's" in out


def test_a_shape_of_ones_own_is_timed_and_stored(device):
    status, out, err = bench(*SMALL, "--layout", "nhwc", "--json", "t.json")
    assert (status, err) == (0, "")
    assert out.startswith(device.info.name) and "\n2/2 " in out
    stored = json.loads(Path("t.json").read_text())
    assert stored["device"]["name"] == device.info.name
    assert [row["dtype"] for row in stored["rows"]] == ["float32", "float16"]
    for row in stored["rows"]:
        assert (row["status"], row["shape"], row["layout"]) == ("ok", [2, 8, 5, 5], "NHWC")
        assert row["copies"] == pytest.approx(row["microseconds"] / row["copy_microseconds"], 1e-2)


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ([10, 15, 10.1, 14.9], [10, 14.9]),
        ([18, 15, 10, 15, 10, 15], [10, 15]),
        ([18, 30, 10, 30, 10, 15, 10, 15], [10, 15]),
    ],
)
def test_a_slow_start_is_not_reported(monkeypatch, readings, expected):
    left = iter(readings)
    monkeypatch.setattr(timing, "device_runs", lambda *_: [next(left)])
    found = timing.timed("operation", [])
    assert [found.copy_microseconds, found.microseconds] == expected
    assert not list(left)


def test_the_spread_is_that_of_the_runs_after_a_slow_start(monkeypatch):
    rounds = iter([[1], [50, 90, 60], [1], [20, 19, 23], [1], [21, 26, 20]])
    monkeypatch.setattr(timing, "device_runs", lambda *_: next(rounds))
    found = timing.timed("operation", [])
    assert (found.microseconds, found.spread) == (20, 26 - 19)


def test_each_timed_call_waits_for_the_one_before(device):
    x = vknorm.asarray(np.ones((4, 64)))
    pairs, queue = [(x, vknorm.empty(x.shape)) for _ in range(9)], session_of(device).stream.queue
    before = queue.barriers
    assert timing.device_microseconds(lambda x, _: vknorm.asarray(x, "float16"), pairs) > 0
    assert queue.barriers - before >= 5 * len(pairs)


def test_version_1_of_the_report_keeps_its_fields():
    workload = Workload("2x4", "group_norm", (2, 4), groups=2, activation="silu")
    rows = [Row(workload, "ok", "", 4.0, 2.5), Row(workload, "skipped", "too large")]
    info = SimpleNamespace(name="a device", kind="discrete", driver="a driver")
    stored = json.loads(json.dumps(report.stored(rows, info, None))) | {"vknorm": "0.1.0"}
    sample = json.loads(Path(__file__).with_name("bench_report_v1.json").read_text())
    assert json.loads(report.FORMAT.encode(stored)) == sample


def test_what_does_not_fit_is_skipped_with_the_reason():
    status, out, _ = bench("--shape", "64,64,4096,4096", "--dtype", "float32")
    assert status == 0
    assert "skipped: x, float32 of shape (64, 64, 4096, 4096), needs 256 GiB" in out
    assert out.endswith("nothing was timed\n")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda real, x, out, **rest: real(x, out=out, eps=0.1, **rest), "failed: group_norm"),
        (lambda real, x, out, **rest: out, "failed: some elements are NaN, or were not written"),
    ],
)
def test_a_wrong_result_is_not_timed(monkeypatch, fault, reason):
    real = vknorm.group_norm
    spoiled = functools.wraps(real)(lambda x, **rest: fault(real, x, **rest))
    monkeypatch.setattr(vknorm, "group_norm", spoiled)
    status, out, _ = bench(*SMALL, "--dtype", "float32")
    assert status == 1 and reason in out and out.endswith("nothing was timed\n")


@pytest.mark.parametrize("op", workloads.FUNCTIONS)
def test_a_large_result_is_checked_at_both_ends(monkeypatch, device, op):
    monkeypatch.setattr(workloads, "_CHECKED_WHOLE", 64)
    grouped = op == "group_norm"
    workload = Workload("", op, (3, 8, 4, 8), groups=4 * grouped, channel_add=grouped)
    assert measure(workload, device).status == "ok"
    y = np.arange(3 * 8 * 4 * 8).reshape(workload.shape)
    first, last = (result for result, _ in workload.parts(workload.arguments(), y))
    assert first.min() == 0 and last.max() == y.max() and first.size < y.size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape", "2,x"], "--shape must be two or more lengths, such as 2,320,64,64; got 2,x"),
        (["--op", "lrn"], "--op, --layout, --num-groups and --activation go with --shape"),
        ([*SMALL, "--op", "lrn"], "--num-groups goes with group_norm, not lrn"),
        (
            [*SMALL, "--filter", "vit"],
            "--filter chooses among the standard workloads, so it cannot go with --shape",
        ),
        (
            ["--shape", "2,6,5"],
            "num_groups must divide the 6 channels on axis 1 of x's shape (2, 6, 5); got 32",
        ),
    ],
)
def test_mistakes(arguments, message):
    Path("t.json").write_text("earlier")
    status, _, err = bench(*arguments, "--json", "t.json")
    assert (status, err) == (1, f"vknorm: error: {message}\n")
    assert Path("t.json").read_text() == "earlier"


def test_a_filter_that_matches_nothing_lists_the_workloads():
    status, _, err = bench("--filter", "yolo")
    assert status == 1
    assert err.startswith(
        "vknorm: error: --filter yolo matches no workload; they are sd15-unet-64,"
    )

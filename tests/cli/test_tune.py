"""`vknorm tune` on the real driver, with a clock of the test's own."""

import contextlib
import json
from types import SimpleNamespace

import filelock
import pytest
from command_line import is_refused, vknorm_command
from support import checked, normal, on

import vknorm
from vknorm._api.device import engine_of
from vknorm._bench import tuner
from vknorm._bench.staged import Staged
from vknorm._bench.workloads import Workload
from vknorm._cli import main, tune

ROWS = Workload("rows", "layer_norm", (2, 4096), "float32")
# How an exchange may run beside the way it is timed: (in place, with failing waits).
WAYS = {
    (False, True): "the fallback",
    (True, False): "the in-place form",
    (True, True): "the in-place fallback",
}


class Bench:
    """Each timing takes a second, and finds a call the faster the more dispatches it has."""

    def __init__(self, device):
        self.engine, self.now, self.timed, self.gain = engine_of(device), 0, [], 1

    def dispatches(self, function, *args, **kwargs):
        before = self.engine.counters()["dispatches"]
        function(*args, **kwargs)
        return self.engine.counters()["dispatches"] - before

    def microseconds(self, staged, sets, _warm_up):
        self.now += 1
        self.timed.append(staged.workload)
        dispatches = self.dispatches(staged, *sets[0])
        self.gain = max(self.gain, dispatches)
        return 60 / dispatches


@pytest.fixture
def bench(monkeypatch, tmp_path, device):
    """The command gets the default device, so that its pipelines are compiled once."""
    monkeypatch.chdir(tmp_path)
    made = Bench(device)
    clock = SimpleNamespace(monotonic=lambda: made.now)
    monkeypatch.setattr(tuner, "time", clock)
    monkeypatch.setattr(tune, "time", clock)
    monkeypatch.setattr(tuner, "device_microseconds", lambda *args: made.microseconds(*args))
    monkeypatch.setattr(tuner, "_LARGEST_ON_A_CPU", 1 << 17)
    monkeypatch.setattr(tuner, "_LARGEST", 1 << 17)
    monkeypatch.setattr(tune, "vknorm", SimpleNamespace(Device=lambda *_, **__: device))
    monkeypatch.setattr(vknorm.Device, "__exit__", lambda *_: None)
    return made


def entries(name="t.json"):
    with open(name) as file:
        (section,) = json.load(file)["sections"]
    return {entry["kind"]: [w["method"] for w in entry["winners"]] for entry in section["entries"]}


def test_the_winners_are_shown_and_stored_and_serve_a_shape_that_was_never_seen(bench, monkeypatch):
    status, out, err = vknorm_command("tune --filter rows-of-2048 -o t.json")
    assert (status, err) == (0, "")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert lines[1] == "workload dtype before, us after, us gain"
    gain = bench.gain
    assert lines[2].startswith(
        f"1/4 rows-of-2048 float32 60.0 {60 / gain:.1f} {gain}.00 split, of "
    )
    assert lines[4:] == [
        "3/4 rows-of-2048 float32 skipped: its class is tuned already",
        "4/4 rows-of-2048 float16 skipped: its class is tuned already",
        f"tuned 2 of 4 workloads, {gain}.00 times as fast; kept in t.json",
        "to use it, set VKNORM_TUNING=t.json",
    ]
    assert entries() == {"norm32": ["split"], "norm16": ["split"]}

    x = normal((19, 1900), mean=100)
    assert bench.dispatches(vknorm.layer_norm, x, 1900) == 1
    monkeypatch.setenv("VKNORM_TUNING", "t.json")
    with contextlib.closing(vknorm.Device()) as later:
        assert Bench(later).dispatches(checked, "layer_norm", x, 1900, device=later) == gain > 1


@pytest.mark.parametrize("seconds", [8, 9, 10, 15])
def test_it_keeps_to_its_time_limit(bench, seconds):
    status, out, _ = vknorm_command(f"tune --filter rows-of --seconds {seconds} -o t.json")
    assert status == 0 and 0 < bench.now <= seconds
    assert entries() and "16/16" not in out


@pytest.mark.parametrize("seconds", [3, 4, 5, 6, 8])
def test_a_short_run_never_undoes_a_long_one(bench, seconds):
    assert vknorm_command("tune --filter rows-of-2048 -o t.json").status == 0
    before, bench.now = entries(), 0
    status, out, _ = vknorm_command(f"tune --filter rows-of-2048 --seconds {seconds} -o t.json")
    assert (status, entries()) == (0, before) and bench.now <= seconds
    assert seconds > 3 or "tuned 0 of 4 workloads; kept in t.json" in out


def test_a_stored_winner_that_was_not_timed_again_stays_and_no_gain_is_claimed(bench, monkeypatch):
    assert vknorm_command("tune --filter rows-of-2048 -o t.json").status == 0
    before, bench.now = entries(), 0

    def slow_compiler(_plans):
        bench.now += 1000

    monkeypatch.setattr(bench.engine, "compile", slow_compiler)
    status, out, _ = vknorm_command("tune --filter rows-of-2048 -o t.json")
    assert (status, entries()) == (0, before)
    assert "skipped: no time to try its stored winners again, so they stay\n" in out
    assert "tuned 0 of 4 workloads; kept in t.json\n" in out


def test_one_unlucky_timing_does_not_displace_a_stored_winner(bench):
    assert vknorm_command("tune --filter rows-of-2048 -o t.json").status == 0
    before, tried, measure = entries(), [], bench.microseconds

    def noisy(*args):
        microseconds = measure(*args)
        if bench.engine.target.winners.schedule is None:
            return microseconds
        tried.append(bench.engine.target.winners.schedule)
        # The stored winner comes first. It seems slow once, and all the others are slow.
        return microseconds if len(tried) > 1 and tried[-1] == tried[0] else 1000

    bench.microseconds = noisy
    status, out, _ = vknorm_command("tune --filter rows-of-2048 -o t.json")
    assert (status, entries()["norm32"]) == (0, before["norm32"])
    assert f" {bench.gain}.00  split, of " in out.splitlines()[2]


def test_two_runs_on_one_file_take_turns(bench):
    other, measure, kept_out = filelock.FileLock(".t.json.lock"), bench.microseconds, []

    def while_another_tries(*args):
        with pytest.raises(filelock.Timeout) as caught:
            other.acquire(timeout=0)
        kept_out.append(caught.value)
        return measure(*args)

    class Terminal:
        """The other run ends once this one has said that it waits."""

        def write(self, text):
            said.append(text)

        def flush(self):
            other.release()

    said, bench.microseconds = [], while_another_tries
    other.acquire()
    with contextlib.redirect_stderr(Terminal()):
        assert main(["tune", "--filter", "rows-of-2048", "-o", "t.json"]) == 0
    assert "".join(said) == "waiting for another `vknorm tune` that writes t.json\n"
    assert kept_out and entries() == {"norm32": ["split"], "norm16": ["split"]}


@pytest.mark.slow
@pytest.mark.parametrize("spoiled", [None, *WAYS.values()])
def test_an_exchange_wins_only_if_it_is_right_in_every_way(bench, monkeypatch, device, spoiled):
    right, ways = Staged.__call__, []

    def call(staged, *arrays):
        y = right(staged, *arrays)
        last = list(bench.engine.jobs.values())[-1].call.plan.dispatches[-1]
        if way := WAYS.get(("coherent" in last.shader.name, "WITHHELD" in last.constants)):
            ways.append(way)
            y[-1, -1] += 1 if way == spoiled else 0
        return y

    def microseconds(*_):
        schedule = bench.engine.target.winners.schedule
        return 30 if schedule and schedule.traits.method == "held exchange" else 60

    bench.microseconds = microseconds
    monkeypatch.setattr(Staged, "__call__", call)
    monkeypatch.setattr(tuner, "_PATIENCE", 4)
    monkeypatch.setattr(tune, "tunable_workloads", lambda *_: [ROWS])
    with on("gpu", device, workgroups_progress=True):
        status, out, err = vknorm_command("tune -o t.json")
    if spoiled:
        assert (status, entries()) == (1, {"norm32": []}) and "1.00 times as fast" in out
        assert err.startswith(f"vknorm: error: rows: the driver gets {spoiled} of Schedule(")
    else:
        assert ways == list(WAYS.values())
        assert (status, entries(), err) == (0, {"norm32": ["held exchange"]}, "")


@pytest.mark.slow
def test_no_wait_fails_in_the_timings_after_an_exchange_has_won(bench, monkeypatch, device):
    failing = set()

    def microseconds(*_):
        target = bench.engine.target
        failing.add(target.overrides.failing_waits)
        schedule = target.winners.schedule
        return 30 if schedule and schedule.traits.method == "held exchange" else 60

    bench.microseconds = microseconds
    monkeypatch.setattr(tuner, "_PATIENCE", 4)
    workloads = [ROWS, Workload("longer rows", "layer_norm", (2, 8192), "float32")]
    monkeypatch.setattr(tune, "tunable_workloads", lambda *_: workloads)
    with on("gpu", device, workgroups_progress=True):
        status, out, _ = vknorm_command("tune -o t.json")
    assert (status, out.count("held exchange"), failing) == (0, 2, {False})


def test_ctrl_c_keeps_what_was_found_and_restores_the_device(bench):
    target, measure = bench.engine.target, bench.microseconds

    def interrupted(staged, *args):
        if staged.workload.dtype == "float16":
            raise KeyboardInterrupt
        return measure(staged, *args)

    bench.microseconds = interrupted
    status, out, err = vknorm_command("tune --filter rows-of-2048 -o t.json")
    assert (status, err) == (130, "vknorm: interrupted\n")
    assert out.endswith(f"tuned 1 of 4 workloads, {bench.gain}.00 times as fast; kept in t.json\n")
    assert entries() == {"norm32": ["split"]}
    assert bench.engine.target is target


@pytest.mark.parametrize("wrong", [4.0, float("nan")])
def test_a_schedule_with_one_wrong_element_never_wins(bench, monkeypatch, wrong):
    right = Staged.result

    def spoiled(staged):
        y = right(staged)
        if bench.dispatches(staged, *staged.sets[0]) > 1:
            y[-1, -1] += wrong * (1e-5 + staged.workload.unit) * 10
        return y

    monkeypatch.setattr(Staged, "result", spoiled)
    status, _, err = vknorm_command("tune --filter rows-of-2048 -o t.json")
    assert status == 1
    assert err.startswith("vknorm: error: rows-of-2048: the driver gets Schedule(method='split'")
    assert entries() == {"norm32": [], "norm16": []}


def test_nothing_is_timed_if_the_planners_own_choice_is_wrong(bench, monkeypatch):
    right = Staged.result
    monkeypatch.setattr(Staged, "result", lambda staged: right(staged) * 1.5)
    status, out, _ = vknorm_command("tune --filter rows-of-2048 -o t.json")
    assert (status, out.count("skipped: its result is wrong")) == (1, 2)
    assert (bench.timed, entries()) == ([], {})


def test_a_bad_request_is_refused_before_anything_is_timed(bench):
    for seconds in "0", "-1", "nan", "inf":
        message = f"--seconds must be a positive number; got {seconds}"
        is_refused(f"tune --seconds {seconds} -o t.json", message)
    is_refused("tune -o .", "the tuning file . must be a regular file")
    is_refused("tune -o absent/t.json", "absent/t.json: No such file or directory")
    status, _, err = vknorm_command("tune --filter batch_norm -o t.json")
    assert status == 1 and "--filter batch_norm matches nothing that can be tuned" in err
    assert bench.timed == []

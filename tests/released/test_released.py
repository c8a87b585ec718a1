"""What each release promised still holds: its names and arguments, and all that it stored."""

import contextlib
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from command_line import contents, succeeds, vknorm_command
from export.replaying import check, replay
from released import record
from released.norms import Subclass

import vknorm

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.jsonl"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


def stored(name):
    """Parametrize over the releases that wrote a file of this name."""
    paths = [folder / name for folder in RELEASES if (folder / name).exists()]
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.parent.name)


def accepts(now, then):
    """Whether every call that fitted the parameters `then` means the same with those of `now`."""

    def positional(parameters):
        return [p for p in parameters if "KEYWORD_ONLY" not in p[1]]

    added = [p for p in now if p not in then]
    return (
        all(p in now for p in then)
        and positional(now)[: len(positional(then))] == positional(then)
        and all(default is not None for _, _, default in added)
    )


def test_every_name_argument_and_flag_is_still_there(release):
    now, broken = record.interface(), []
    for line in (release / "interface.jsonl").read_text().splitlines():
        kind, name, then = json.loads(line)
        found = now[kind].get(name)
        if found and name.startswith("vknorm.Array.__") and len(found) == len(then):
            continue  # Python passes an operator's operands by position, whatever their names.
        if found is None or not (found == then if kind == "flags" else accepts(found, then)):
            broken.append((name, then, found))
    assert broken == []


def test_a_changed_signature_would_show():
    def fits(now):
        return accepts(record.parameters(now), record.parameters(lambda x, eps=1, *, out=None: 0))

    assert fits(lambda x, eps=1, more=2, *, gate=None, out=None: 0)
    assert not fits(lambda x, eps=2, *, out=None: 0)
    assert not fits(lambda x, more=2, eps=1, *, out=None: 0)
    assert not fits(lambda x, eps=1, *, gate, out=None: 0)
    assert not fits(lambda x, eps=1: 0)


def test_a_pickled_model_runs(release):
    model, x, expected = torch.load(release / "model.pt", weights_only=False)
    assert isinstance(model[2], Subclass)
    assert vknorm.torch.report(model) == pickle.loads((release / "report.pickle").read_bytes())
    assert len(vknorm.torch.report(model).swapped) == 3
    torch.testing.assert_close(model(x), expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(vknorm.torch.revert(model)(x), expected)


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("info", "type(it) is vknorm.DeviceInfo and it.limits['max_invocations'] == 256"),
        ("errors", "all(type(error) is getattr(vknorm, str(error)) for error in it)"),
        ("report", "type(it) is vknorm.torch.Report and it.swapped['0'] == 'GroupNorm'"),
        ("functions", "it == [vknorm.group_norm, vknorm.asarray, vknorm.capture, vknorm.devices]"),
        ("classes", "it == [vknorm.Array, vknorm.Device, vknorm.Graph]"),
    ],
)
def test_a_pickle_opens_before_vknorm_is_imported(release, name, holds):
    script = (
        f"import pickle, sys; it = pickle.load(sys.stdin.buffer); import vknorm; assert {holds}"
    )
    data = (release / f"{name}.pickle").read_bytes()
    done = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_a_stored_export_is_replaced_whole(release):
    shutil.copytree(release / "export", "old")
    for folder in ("old", "new"):
        succeeds(f"export normalize --shape 2,8 -o {folder}")
    assert contents("old") == contents("new")


def test_a_stored_report_is_a_baseline_whose_cases_still_pass(release, device, monkeypatch):
    # The command gets the default device, so that its pipelines are compiled once for all releases.
    monkeypatch.setattr("vknorm._cli.check.Device", lambda *_, **__: contextlib.nullcontext(device))
    names = [case["name"] for case in json.loads((release / "check.json").read_text())["cases"]]
    gone = sum(name.startswith("arithmetic-") for name in names)  # with the shader of that name
    status, out, _ = vknorm_command(f"check --quick --baseline '{release}/check.json'")
    (summary,) = (line for line in out.splitlines() if line.startswith("against the baseline"))
    assert status == 0 and len(names) > 20
    assert ": 0 broken, 0 fixed, " in summary and summary.endswith(f" {gone} not run")


def test_a_benchmark_report_keeps_every_field(release):
    assert vknorm_command("bench --shape 2,8,5,5 --num-groups 4 --json now.json").status == 0
    then, now = (json.loads(p.read_text()) for p in (release / "bench.json", Path("now.json")))
    assert (now["format"], now["version"]) == (then["format"], then["version"])
    for old, new in (then, now), (then["device"], now["device"]), (then["rows"][0], now["rows"][0]):
        assert old.keys() <= new.keys()


@stored("kernel.pickle")
def test_a_pickled_kernel_runs(path):
    kernel, x = pickle.loads(path.read_bytes()), np.float32([1, 2, 3])
    kernel(x, push={"factor": 3}, constants={"OFFSET": 0.5}, threads=3)
    assert x.tolist() == [3.5, 6.5, 9.5]


@pytest.mark.drivers
@stored("ranged")
def test_a_plan_for_a_range_of_sizes_replays(path):
    rng = np.random.default_rng(0)
    for rows in 1, 37, 64:
        inputs = {"x": rng.random((rows, 64), np.float32), "weight": rng.random(64, np.float32)}
        check(replay(path, inputs, {"T": rows}), "rms_norm", inputs, {"normalized_shape": 64})


@pytest.mark.drivers
@stored("graph")
def test_the_plan_of_a_graph_replays(path):
    x = np.random.default_rng(0).random((4, 64), np.float32)
    expected = vknorm.reference.rms_norm(x, 64, np.linspace(0.5, 1.5, 64)) * 3 + 1
    np.testing.assert_allclose(replay(path, {"x": x})["out"], expected, rtol=1e-5)


@stored("mutate.json")
def test_a_mutation_report_keeps_every_field_and_fault(path, tmp_path, monkeypatch):
    monkeypatch.chdir(record.HERE)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    assert vknorm_command(record.MUTATE.format(report=tmp_path / "now.json")).status == 0
    then, now = (json.loads(p.read_text()) for p in (path, tmp_path / "now.json"))
    del then["vknorm"]
    assert then.items() <= now.items()

"""The C example replays exports on lavapipe, under the validation layers."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import succeeds
from drivers.processes import VALIDATION

from vknorm._core.host import numpy_dtype
from vknorm._ops.declaration import OPERATIONS
from vknorm._planning.profiles import PROFILES
from vknorm._planning.target import FORCED_PLANS, Target
from vknorm._shaders.compiler import compile_variant
from vknorm.testing import assert_accurate

pytestmark = pytest.mark.drivers

SOURCE = Path(__file__).parents[2] / "examples" / "replay" / "replay.c"
SAMPLE = Path(__file__).with_name("plan_v1")
RELEASED = sorted(Path(__file__).parents[1].glob("released/*/export"))

CALLS = {
    "group_norm": (
        "--shape 2,6,5,7 --dtype float16 --num-groups 3 --weight 6 --weight-dtype float32 --bias 6 "
        "--pre-bias 2,6 --activation silu",
        dict(num_groups=3, activation="silu"),
    ),
    "instance_norm": ("--shape 2,9,9,12 --channel-axis -1 --in-place", dict(channel_axis=-1)),
    "layer_norm": (
        "--shape 7,769 --dtype bfloat16 --normalized-shape 769 --weight 769 --residual 769 "
        "--sum-out --sum-out-dtype float32",
        dict(normalized_shape=769),
    ),
    "rms_norm": (
        "--shape 3,512 --dtype float16 --normalized-shape 512 --residual 3,512 "
        "--residual-dtype float32 --sum-in-place --profile apple",
        dict(normalized_shape=512),
    ),
    "batch_norm": ("--shape 2,5,3 --mean 5 --var 5 --weight 5 --bias 5 --eps 0.5", dict(eps=0.5)),
    "local_response_norm": ("--shape 1,9,5,5 --size 4 --alpha 2 --in-place", dict(size=4, alpha=2)),
    "normalize": ("--shape 5,33 --p 1 --out-dtype float16", dict(p=1)),
    "scale_shift": ("--shape 2,3,8 --scale 2,3 --shift 3", {}),
    "softmax": ("--shape 2,3,9 --scale 0.5 --mask 2,1,9 --mask-dtype bool", dict(scale=0.5)),
    "log_softmax": ("--shape 2,9000 --dtype float16", {}),
    "moments": ("--shape 3,4,50 --axes 0,2", dict(axes=(0, 2))),
    "coefficients": ("--shape 2,3 --var 2,3 --weight 6 --bias 6", {}),
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("build") / "replay"
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    subprocess.run(["cc", *strict, SOURCE, "-o", path, "-lvulkan", "-lcjson"], check=True)
    return path


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_plan():
    return json.loads(Path("out/plan.json").read_text())


def execute(program, *words):
    command = [program, "out", "-d", "llvmpipe", *words]
    quiet = {"NODEVICE_SELECT": "1"}  # Mesa's layer complains where there is no desktop
    variables = os.environ | VALIDATION | quiet
    return subprocess.run(command, capture_output=True, text=True, env=variables)


def replay(program):
    """Run the export on random values, knowing only its plan. Return inputs, outputs and log."""
    rng, inputs, words = np.random.default_rng(0), {}, []
    tensors = [b for b in read_plan()["buffers"] if b["role"] != "scratch"]
    for buffer in tensors:
        name = buffer["name"]
        if buffer["role"] != "output":
            values = rng.uniform(-2 if name in ("x", "residual") else 0.5, 1.5, buffer["shape"])
            values = values > 0.8 if buffer["dtype"] == "bool" else values
            inputs[name] = values.astype(numpy_dtype(buffer["dtype"]))
            inputs[name].tofile(f"{name}.in")
            words += ["-i", name, f"{name}.in"]
        if buffer["role"] != "input":
            words += ["-o", name, f"{name}.out"]
    done = execute(program, *words)
    assert (done.returncode, done.stderr) == (0, "")
    device, _, log = done.stdout.partition("\n")
    assert device.startswith("device: llvmpipe")
    outputs = {
        b["name"]: np.fromfile(f"{b['name']}.out", numpy_dtype(b["dtype"])).reshape(b["shape"])
        for b in tensors
        if b["role"] != "input"
    }
    return inputs, outputs, log


def check_replay(program, name, **options):
    inputs, outputs, log = replay(program)
    assert log == ""
    for key in {"sum_out", "residual"} & set(outputs):
        exact = inputs["x"].astype(np.float32) + inputs["residual"].astype(np.float32)
        np.testing.assert_array_equal(outputs.pop(key), exact, strict=True)
    first, *second = outputs.values()
    assert_accurate((first, *second) if second else first, name, **inputs, **options)


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation(program, name):
    flags, options = CALLS[name]
    succeeds(f"export {name} {flags} -o out")
    check_replay(program, name, **options)


@pytest.mark.parametrize("profile", PROFILES)
def test_groups_that_take_several_passes(program, profile):
    succeeds(
        "export group_norm --shape 1,8,256,256 --dtype float16 --num-groups 2 --weight 8 "
        f"--profile {profile} -o out"
    )
    assert len(read_plan()["pipelines"]) > 1
    check_replay(program, "group_norm", num_groups=2)


def test_a_tensor_cut_into_many_bindings_and_submissions(program, monkeypatch):
    class Tiny(Target):
        submission_bytes = 16384

    tiny = Tiny(max_binding_bytes=4096, tuning=FORCED_PLANS["split_merge"])
    monkeypatch.setitem(PROFILES, "tiny", tiny)
    succeeds("export instance_norm --shape 2,3,999 --weight 3 --bias 3 --profile tiny -o out")
    dispatches = read_plan()["dispatches"]
    assert sum(dispatch["new_submission"] for dispatch in dispatches) > 2
    assert any(binding["offset"] for dispatch in dispatches for binding in dispatch["bindings"])
    check_replay(program, "instance_norm")


@pytest.fixture
def version_1():
    """The committed plan, never to be edited, with its stand-in modules compiled beside it."""
    shutil.copytree(SAMPLE, "out")
    for source in SAMPLE.glob("*.comp"):
        compile_variant(SAMPLE, source.stem, Path("out"))
    return read_plan()


def test_version_1(program, version_1):
    check_replay(program, "rms_norm", normalized_shape=32, eps=0.5)


@pytest.mark.parametrize("export", RELEASED, ids=lambda folder: folder.parent.name)
def test_what_a_release_exported(program, export):
    shutil.copytree(export, "out")
    check_replay(program, "coefficients")


def test_validation_would_notice_a_missing_barrier(program, version_1):
    version_1["dispatches"][1]["barrier"] = False
    Path("out/plan.json").write_text(json.dumps(version_1))
    assert "SYNC-HAZARD-READ-AFTER-WRITE" in replay(program)[2]


@pytest.mark.parametrize(
    ("change", "words", "message"),
    [
        ({"version": 2}, "", "the plan has version 2, and this program reads only 1"),
        ({"format": "other"}, "", "out/plan.json is not a vknorm plan"),
        ({"workgroup_size": 1 << 20}, "", "no device meets the plan's workgroup_size"),
        ({}, "-d abacus", 'no device has "abacus" in its name'),
        ({}, "", "the plan needs -i x FILE"),
        ({}, "-i x none.bin", "cannot read none.bin"),
        ({}, "-i x out", "cannot read out"),
        ({}, "-i x short.bin", "short.bin has 8 bytes, and x needs 512"),
        ({}, "-o x y.bin", "the plan has no output called x"),
    ],
)
def test_refusals(program, version_1, change, words, message):
    (version_1 if change.keys() <= version_1.keys() else version_1["requires"]).update(change)
    Path("out/plan.json").write_text(json.dumps(version_1))
    Path("short.bin").write_bytes(bytes(8))
    done = execute(program, *words.split())
    assert (done.returncode, done.stderr) == (1, f"replay: {message}\n")

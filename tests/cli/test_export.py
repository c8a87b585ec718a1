"""`vknorm export`: what a plan says, and what becomes of the folder. test_replay.py runs plans."""

import errno
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pytest
from command_line import contents, is_refused, succeeds, vknorm_command

from vknorm._export import as_json
from vknorm._planning.profiles import PROFILES

SAMPLE = Path(__file__).with_name("plan_v1") / "plan.json"
LRN = "local_response_norm --shape 1,8,4,4 --size 3"
SAMPLE_2 = Path(__file__).with_name("plan_v2") / "plan.json"
RANGED = "softmax --shape 2,T --dim T=1:64"
SPLIT = "group_norm --shape 1,128,256,256 --dtype float16 --num-groups 32"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(line):
    succeeds(f"export {line} -o out")
    return json.loads(Path("out/plan.json").read_text(), parse_constant=pytest.fail)


def tensors(line):
    return [tuple(buffer.values()) for buffer in exported(line)["buffers"]]


def test_buffers_have_roles_dtypes_and_padded_sizes(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)  # an export holds no values
    assert tensors(
        "layer_norm --shape 3,7 --dtype bfloat16 --normalized-shape 7 --bias 7 --residual 1,7 "
        "--residual-dtype float32 --sum-out --out-dtype float16 --activation clip,0,inf"
    ) == [
        ("x", "input", 48, "bfloat16", [3, 7], [7, 1]),
        ("bias", "input", 16, "bfloat16", [7], [1]),
        ("residual", "input", 32, "float32", [1, 7], [7, 1]),
        ("sum_out", "output", 96, "float32", [3, 7], [7, 1]),
        ("out", "output", 48, "float16", [3, 7], [7, 1]),
    ]


@pytest.mark.parametrize(
    ("line", "roles"),
    [
        ("moments --axes 1", "x:input mean:output var:output"),
        ("coefficients --var 2,8", "mean:input var:input scale:output shift:output"),
        ("scale_shift --scale 8 --shift 8", "x:input scale:input shift:input out:output"),
        ("instance_norm --residual 2,8 --in-place --sum-in-place", "x:inout residual:inout"),
    ],
)
def test_names_and_roles(line, roles):
    assert [f"{name}:{role}" for name, role, *_ in tensors(f"{line} --shape 2,8")] == roles.split()


@pytest.mark.parametrize("profile", PROFILES)
def test_a_large_plan_keeps_to_its_requirements_and_they_to_the_profile(profile):
    plan = exported(f"group_norm --shape 1,256,1024,1024 --num-groups 32 --profile {profile}")
    needs, target = plan["requires"], PROFILES[profile]
    assert needs["workgroup_size"] <= target.max_invocations
    assert needs["workgroup_count"] <= target.max_workgroups
    assert needs["binding_count"] <= target.max_bindings
    assert needs["binding_range"] <= target.max_binding_bytes
    assert needs["push_size"] <= 128
    subgroups = any(".subgroup" in pipeline["module"] for pipeline in plan["pipelines"])
    assert subgroups <= target.subgroups
    assert needs["vulkan_version"] == [1, int(subgroups)]
    assert needs["subgroup_operations"] == (0x11 if subgroups else 0)  # basic and shuffle
    assert set(contents("out")) == {"plan.json", *(p["module"] for p in plan["pipelines"])}

    submissions = []
    (only,) = plan["plans"]
    sizes = [*(buffer["size"] for buffer in plan["buffers"]), *only["scratch"]]
    for dispatch in only["dispatches"]:
        pipeline = plan["pipelines"][dispatch["pipeline"]]
        assert 4 * len(dispatch["push"]) == pipeline["push_size"] <= needs["push_size"]
        assert len(dispatch["bindings"]) == pipeline["binding_count"] <= needs["binding_count"]
        assert dispatch["grid"][0] <= needs["workgroup_count"]
        submissions += [0] * dispatch["new_submission"]
        for binding in dispatch["bindings"]:
            assert binding["offset"] % needs["offset_alignment"] == 0
            assert 0 < binding["range"] <= needs["binding_range"]
            size = sizes[binding["buffer"]]
            assert binding["offset"] + binding["range"] <= size
            submissions[-1] += binding["range"]
    assert max(submissions) < 1.01 * target.submission_bytes < sum(submissions)


def fields(value, path=""):
    """Each place in a JSON value, with its type."""
    if isinstance(value, dict):
        return set().union(*(fields(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return set().union(*(fields(item, f"{path}[]") for item in value))
    return {(path, type(value))}


def test_the_manual_has_all_the_fields_of_version_1():
    assert undocumented(json.loads(SAMPLE.read_text())) == set()


def undocumented(plan):
    keys = {key for path, _ in fields(plan) for key in re.findall(r"\w+", path)}
    return keys - set(re.findall(r"`(\w+)`", as_json.__doc__))


def test_a_range_has_the_keys_of_version_2_and_its_description_has_them_all():
    plan = exported("softmax --shape T,65536 --dim T=1:64")
    sample = json.loads(SAMPLE_2.read_text())
    assert (plan["format"], plan["version"]) == (sample["format"], sample["version"])
    assert plan["symbols"] == [{"name": "T", "min": 1, "max": 64, "step": 1}]
    ours, stored = ({p.removesuffix(".value") for p, _ in fields(each)} for each in (plan, sample))
    assert ours ^ stored == {".about.arguments", ".buffers[].file"}
    assert undocumented(plan) | undocumented(sample) == set()


@pytest.mark.parametrize("flags", ["", "--format json", "--profile apple", "--in-place"])
def test_an_export_for_one_size_is_version_2_with_one_plan_and_no_formula(flags):
    plan = exported(f"{LRN} {flags}")
    assert (plan["format"], plan["version"]) == ("vknorm-plan", 2)
    assert (plan["symbols"], plan["values"]) == ([], [])
    assert [each["when"] for each in plan["plans"]] == [[]]
    sample = json.loads(SAMPLE_2.read_text())
    ours, stored = ({p.removesuffix(".value") for p, _ in fields(each)} for each in (plan, sample))
    assert ours - stored == {".about.arguments"}
    may_be_empty = ".symbols[]", ".values[]", ".plans[].when[]", ".plans[].scratch[]"
    assert {path for path in stored - ours if not path.startswith(may_be_empty)} == {
        ".buffers[].file"
    }


@pytest.mark.parametrize(
    "dim",
    [
        "T",
        "T=4",
        "=1:4",
        "T=0:4",
        "T=5:4",
        "T=1:4:0",
        "T=1:2147483648",
        "T=1.5:4",
        "2T=1:4",
        "T*/=1:4",
        "T=1:4:2:1",
    ],
)
def test_a_malformed_range(dim):
    message = (
        "argument --dim: must be NAME=MIN:MAX or NAME=MIN:MAX:STEP, with 1 <= MIN <= MAX < 2**31 "
        f"and STEP >= 1; got '{dim}' (see `vknorm export normalize --help`)"
    )
    is_refused(f"export normalize -o out --shape 2,T --dim {dim}", message, status=2)


@pytest.mark.parametrize("name", ["nan", "Inf", "none"])
def test_a_name_that_is_a_value(name):
    message = f"argument --dim: {name} is a value; choose another name"
    line = f"export normalize -o out --shape 2,8 --dim {name}=1:4"
    is_refused(line, f"{message} (see `vknorm export normalize --help`)", status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2,T", "a shape has the length T; give its range, as in --dim T=1:64"),
        ("2,8 --dim T=1:4", "--dim names T, which no shape has"),
        ("T,8 --dim T=1:4 --dim T=1:8", "--dim must give each name once"),
        (
            "1,C --dim C=2:8",
            "with C=3: num_groups must divide the 3 channels on axis 1 of x's shape (1, 3); got 2",
        ),
        (
            "1,8,T --dim T=1:1000000000",
            "with T=1000000000: x may have up to 2,147,483,647 elements; got shape "
            "(1, 8, 1000000000)",
        ),
        (
            "1,2,H,W --dim H=1:10000 --dim W=1:10000",
            "the ranges hold 100,000,000 combinations of sizes, and an export may have up to "
            "67,108,864; narrow them, or give a step, as in H=64:2048:8",
        ),
    ],
)
def test_a_range_that_cannot_be_served_leaves_the_old_export(line, message):
    exported(LRN)
    is_refused(f"export group_norm --num-groups 2 -o out --shape {line}", message)


def test_a_range_with_too_many_plans(monkeypatch):
    monkeypatch.setattr("vknorm._export.covering._MOST_PLANS", 2)
    is_refused(
        f"export {RANGED} -o out",
        "these sizes need more than 2 different plans; narrow their ranges, or give a step, as in "
        "H=64:2048:8",
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--weight-dtype float16", "--weight-dtype needs --weight"),
        ("--sum-out-dtype float16", "--sum-out-dtype needs --sum-out"),
        ("--in-place --out-dtype float16", "--in-place keeps x's dtype; got --out-dtype float16"),
        ("--sum-in-place --residual 8", "--sum-in-place needs a --residual of x's shape (2, 8)"),
        ("--eps -1e-5", "eps must be a finite number that is not negative; got -1e-05"),
    ],
)
def test_refusals(line, message):
    is_refused(f"export instance_norm --shape 2,8 -o a/b {line}", message)


def test_a_tensor_beyond_32_bit_indices_is_refused():
    is_refused(
        "export normalize --shape 65536,32768 -o out",
        "x may have up to 2,147,483,647 elements; got shape (65536, 32768)",
    )


@pytest.mark.parametrize(
    "shape", ["0,8", "2x8", "2,-8", "2.5", "2,,8", "2,nan", "inf", "none", "2,T*/"]
)
def test_bad_shapes(shape):
    message = (
        f"argument --shape: must be lengths of at least 1, separated by commas; got '{shape}' "
        "(see `vknorm export normalize --help`)"
    )
    is_refused(f"export normalize -o out --shape {shape}", message, status=2)


def test_a_new_export_replaces_the_old_and_other_files_stay():
    exported(LRN)
    own = {"x.bin": b"data", "mine.0123abcd.spv": b"code"}
    for name, content in own.items():
        Path("out", name).write_bytes(content)
    exported(SPLIT)
    succeeds(f"export {SPLIT} -o fresh")
    assert contents("out") == contents("fresh") | own


@pytest.mark.parametrize(("old", "new"), [(LRN, RANGED), (RANGED, SPLIT)])
def test_one_size_and_a_range_replace_each_other(old, new):
    exported(old)
    exported(new)
    succeeds(f"export {new} -o fresh")
    assert contents("out") == contents("fresh")


@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE_2])
def test_a_stored_plan_of_either_version_is_known_as_ours(sample):
    shutil.copytree(sample.parent, "out")
    assert exported(LRN)["about"]["operation"] == "local_response_norm"


def test_a_header_replaces_only_a_header():
    exported(LRN)
    before = contents("out")
    succeeds(f"export {LRN} -o out --format c")
    for folder in ("out", "fresh"):
        succeeds(f"export {RANGED} -o {folder} --format c")
    assert list(contents("fresh")) == ["plan.h"]
    assert contents("out") == before | contents("fresh")
    Path("out/plan.h").write_text("/* mine */")
    message = "out/plan.h is not a vknorm plan; move it, or export to another folder"
    is_refused(f"export {LRN} -o out --format c", message)


@pytest.mark.parametrize(("form", "name"), [("c", r"plan\.h"), ("json", r".*\.spv")])
def test_a_full_disk_changes_nothing(form, name, monkeypatch):
    def fsync(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    succeeds(f"export {LRN} -o out --format {form}")
    before = contents()
    monkeypatch.setattr(os, "fsync", fsync)
    status, _, error = vknorm_command(f"export {RANGED} -o out --format {form}")
    assert re.fullmatch(f"vknorm: error: out.{name}: No space left on device\n", error)
    assert (status, contents()) == (1, before)


# An export that says so when it has to wait for another.
RIVAL = """
import runpy, time
sleep = time.sleep
time.sleep = lambda seconds: (print("waiting", flush=True), sleep(seconds))
runpy.run_module("vknorm", run_name="__main__")
"""


def export_with_a_rival(line, rival_line, monkeypatch):
    """Just before the first commits, another process exports until it ends or has to wait."""
    replace, rivals = os.replace, []

    def replace_after_the_rival(draft, target):
        if Path(target).stem == "plan" and not rivals:
            command = [sys.executable, "-c", RIVAL, "export", *rival_line.split()]
            rivals.append(subprocess.Popen(command, stdout=subprocess.PIPE))
            rivals[0].stdout.readline()
        replace(draft, target)

    with monkeypatch.context() as patched:
        patched.setattr(os, "replace", replace_after_the_rival)
        outcome = vknorm_command(f"export {line}")
    rivals[0].communicate()
    assert (outcome, rivals[0].returncode) == ((0, "", ""), 0)


@pytest.mark.parametrize("form", ["json", "c"])
@pytest.mark.parametrize("path", ["out", "new/out"])
def test_two_exports_at_once_leave_one_of_them_whole(path, form, monkeypatch):
    for line, name in (LRN, "out"), (LRN, "first"), (SPLIT, "second"):
        succeeds(f"export {line} -o {name} --format {form}")
    where = f"-o {path} --format {form}"
    export_with_a_rival(f"{LRN} {where}", f"{SPLIT} {where}", monkeypatch)
    assert contents(path) in (contents("first"), contents("second"))
    assert not list(Path().rglob(".*"))


def test_two_exports_at_once_may_share_a_new_parent(monkeypatch):
    exported(LRN)
    export_with_a_rival(f"{LRN} -o new/a", f"{LRN} -o new/b", monkeypatch)
    assert contents("new/a") == contents("new/b") == contents("out")


def test_an_export_that_was_killed_does_not_block_the_next():
    exported(LRN)
    dying = "import os\nos.fsync = lambda _: os._exit(9)" + RIVAL
    command = [sys.executable, "-c", dying, "export", *SPLIT.split(), "-o", "out"]
    assert subprocess.run(command, check=False).returncode == 9
    assert Path("out/.vknorm.lock").exists()
    exported(SPLIT)
    assert not Path("out/.vknorm.lock").exists()


def test_a_lock_that_is_never_released_is_named(monkeypatch):
    exported(LRN)
    monkeypatch.setattr("vknorm._export.folder._LOCK_SECONDS", 0)
    message = "out: another export is writing here; if none is running, remove out/.vknorm.lock"
    with filelock.SoftFileLock("out/.vknorm.lock"):
        is_refused(f"export {SPLIT} -o out", message)


def test_files_that_an_edited_plan_refers_to_stay():
    own = ["elsewhere.0123abcd.spv", "out/mine.spv"]
    plan = exported(LRN)
    for name in own:
        Path(name).write_text("mine")
        plan["pipelines"].append({"module": os.path.relpath(name, "out")})
    Path("out/plan.json").write_text(json.dumps(plan))
    exported(LRN)
    assert [Path(name).read_text() for name in own] == ["mine", "mine"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("my holiday", "is not a vknorm plan"),
        ("[]", "is not a vknorm plan"),
        ('{"format": "other", "version": 1}', "is not a vknorm plan"),
        (
            '{"format": "vknorm-plan", "version": 2}',
            'is a damaged vknorm plan: it lacks a "pipelines"',
        ),
        ('{"format": "vknorm-plan", "ver', "is a damaged vknorm plan: it is not valid JSON"),
        (
            '{"format": "vknorm-plan", "version": 3}',
            "is a vknorm plan of version 3, from a newer vknorm; this one reads up to version 2",
        ),
    ],
)
def test_another_plan_json_is_not_overwritten(content, problem):
    Path("plan.json").write_text(content)
    is_refused(f"export {LRN} -o .", f"plan.json {problem}; move it, or export to another folder")


@pytest.mark.parametrize("path", ["file", "file/out"])
def test_a_file_in_the_way(path):
    Path("file").write_text("mine")
    is_refused(f"export {LRN} -o {path}", f"{path}: Not a directory")


@pytest.mark.parametrize("line", [SPLIT, "softmax --shape 2,T --dim T=65536:65537"])
@pytest.mark.parametrize("path", ["out", "new/out"])
def test_an_interruption_at_any_file_changes_nothing(path, line, monkeypatch):
    exported(LRN)
    before = contents()
    for survivors in itertools.count():
        left = [None] * survivors

        def fsync(_, left=left):
            if not left:
                raise KeyboardInterrupt
            left.pop()

        monkeypatch.setattr(os, "fsync", fsync)
        outcome = vknorm_command(f"export {line} -o {path}")
        if outcome.status == 0:
            break
        assert outcome == (130, "", "vknorm: interrupted\n")
        assert contents() == before
    assert survivors == len(contents(path)) >= 3

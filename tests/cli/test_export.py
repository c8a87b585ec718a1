"""`vknorm export`: what a plan says, and what becomes of the folder. test_replay.py runs plans."""

import itertools
import json
import os
import re
import sys
from pathlib import Path

import pytest
from command_line import contents, is_refused, succeeds, vknorm_command

from vknorm._planning.profiles import PROFILES

SAMPLE = Path(__file__).with_name("plan_v1") / "plan.json"
FORMAT_PAGE = Path(__file__).parents[2] / "docs" / "native-engines.md"
LRN = "local_response_norm --shape 1,8,4,4 --size 3"
SPLIT = "group_norm --shape 1,128,256,256 --dtype float16 --num-groups 32"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(line):
    succeeds(f"export {line} -o out")
    return json.loads(Path("out/plan.json").read_text(), parse_constant=pytest.fail)


def tensors(line):
    buffers = (b for b in exported(line)["buffers"] if b["role"] != "scratch")
    return [tuple(buffer.values()) for buffer in buffers]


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
    for dispatch in plan["dispatches"]:
        pipeline = plan["pipelines"][dispatch["pipeline"]]
        assert 4 * len(dispatch["push"]) == pipeline["push_size"] <= needs["push_size"]
        assert len(dispatch["bindings"]) == pipeline["binding_count"] <= needs["binding_count"]
        assert dispatch["grid"][0] <= needs["workgroup_count"]
        submissions += [0] * dispatch["new_submission"]
        for binding in dispatch["bindings"]:
            assert binding["offset"] % needs["offset_alignment"] == 0
            assert 0 < binding["range"] <= needs["binding_range"]
            size = plan["buffers"][binding["buffer"]]["size"]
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


def test_an_export_has_the_fields_of_version_1_and_the_manual_has_them_all():
    plan, sample = exported(SPLIT), json.loads(SAMPLE.read_text())
    assert (plan["format"], plan["version"]) == (sample["format"], sample["version"])
    assert fields(plan) >= fields(sample)
    keys = {key for path, _ in fields(plan) for key in re.findall(r"\w+", path)}
    assert keys <= set(re.findall(r"`(\w+)`", FORMAT_PAGE.read_text("utf-8")))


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


@pytest.mark.parametrize("shape", ["0,8", "2x8", "2,-8", "2.5", "2,,8"])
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
        ('{"format": "vknorm-plan", "version": 2}', "has version 2, and this vknorm knows only 1"),
    ],
)
def test_another_plan_json_is_not_overwritten(content, problem):
    Path("plan.json").write_text(content)
    is_refused(f"export {LRN} -o .", f"plan.json {problem}; move it, or export to another folder")


@pytest.mark.parametrize("path", ["file", "file/out"])
def test_a_file_in_the_way(path):
    Path("file").write_text("mine")
    is_refused(f"export {LRN} -o {path}", f"{path}: Not a directory")


@pytest.mark.parametrize("path", ["out", "new/out"])
def test_an_interruption_at_any_file_changes_nothing(path, monkeypatch):
    exported(LRN)
    before = contents()
    for survivors in itertools.count():
        left = [None] * survivors

        def fsync(_, left=left):
            if not left:
                raise KeyboardInterrupt
            left.pop()

        monkeypatch.setattr(os, "fsync", fsync)
        outcome = vknorm_command(f"export {SPLIT} -o {path}")
        if outcome.status == 0:
            break
        assert outcome == (130, "", "vknorm: interrupted\n")
        assert contents() == before
    assert survivors == len(contents(path)) >= 3

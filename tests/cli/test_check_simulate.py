"""`vknorm check --simulate`: our own shaders are clean and right at every size of subgroup."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import is_refused, vknorm_command
from edited_shaders import copy_shaders, edit
from support import EXHAUSTIVE, hides_the_drivers

from vknorm._shaders.library import compile_edited, library
from vknorm._simulator.dispatch import SUBGROUP_SIZES
from vknorm.testing._selection import select, shaders_of
from vknorm.testing._simulated_trials import Simulator

ROWS = "group_norm-float32-3x6x11x13-ramp-one_pass"
COEFFICIENTS = "coefficients-float32-37x8-offset-default"
# These read what others write, or wait in vain. Each runs at every size, in the plain tests too.
DELICATE = (
    "group_norm-float32-3x6x11x13-ramp-in_place-reread",
    "group_norm-float16-3x6x11x13-ramp-in_place-one_pass+lean",
    "softmax-float32-7x429-scores-in_place-one_pass",
    "softmax-float32-7x429-scores-exchange_failing",
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edited(file, old, new, variants="row_norm subgroup full\n"):
    """Return the flag, and the file and line of the edit."""
    path = copy_shaders(Path("copy"), variants) / file
    text = path.read_text()
    edit(path, old, new)
    line = text[: text.index(old)].count("\n") + 1
    return "--shaders copy", f"{path.as_posix()}:{line}"


@pytest.mark.slow
def test_no_pass_that_works_in_place_loads_what_another_invocation_writes():
    simulator = Simulator(library(), subgroup_sizes=(8,))
    outcomes = [simulator.run(case) for case in select(["in_place", "update"])[0]]
    assert len(outcomes) > 40 and [each.explanation for each in outcomes if each.problem] == []


@pytest.mark.parametrize("name", DELICATE)
def test_a_delicate_case(name):
    status, out, _ = vknorm_command(f"check --simulate {name}")
    assert status == 0, out


@pytest.mark.slow
def test_every_variant_is_clean_and_within_the_bound():
    status, out, _ = vknorm_command("check --simulate" + ("" if EXHAUSTIVE else " --quick"))
    count = len(library().names)
    assert status == 0, out
    assert f" passed, 0 failed; reached {count} of {count} shader variants" in out


def test_the_quick_cases_reach_every_variant_and_failing_waits():
    target, (quick, _) = Simulator(library()).target, select([], quick=True)
    assert {name for case in quick for name in shaders_of(case, target)} == set(library().names)
    dispatches = [d for case in quick for d in case.prepare(target).plan.dispatches]
    failing = {d.shader.name.partition(".")[0] for d in dispatches if d.constants.get("WITHHELD")}
    assert failing == {"row_exchange", "column_exchange"}


@hides_the_drivers
def test_it_needs_no_driver():
    command = sys.executable, "-m", "vknorm", "check", COEFFICIENTS
    nothing = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), "absent.json")
    on_a_device, simulated = (
        subprocess.run([*command, *flags], env=os.environ | nothing, capture_output=True, text=True)
        for flags in ([], ["--simulate"])
    )
    assert (on_a_device.returncode, simulated.returncode) == (1, 0), simulated.stderr
    first, last = simulated.stdout.splitlines()
    assert first == "checking 1 case on the simulator (subgroups of 4, 8, 16, 32, 64, 128)"
    assert last.startswith("1 passed, 0 failed; reached 1 of ")


def test_its_report_is_a_baseline_for_a_device(device):
    vknorm_command(f"check --simulate --profile minimum {COEFFICIENTS} --json r.json")
    report = json.loads(Path("r.json").read_text())
    sample = json.loads(Path(__file__).with_name("check_report_v1.json").read_text())
    assert report["device"].keys() == sample["device"].keys()
    assert (report["profile"], report["device"]["driver"]) == ("minimum", "no subgroups")
    assert report["cases"][0]["shaders"] == ["copy", "coefficients.lean"]
    status, out, _ = vknorm_command(f"check {COEFFICIENTS} --baseline r.json")
    assert status == 0
    assert f"\ndevice: the simulator -> {device.info.name}\n" in out


def test_a_fault_at_one_size_is_repeated_at_that_size():
    shaders, _ = edited("common/team.glsl", "MOST_LEVELS = 7", "MOST_LEVELS = 6")
    case = "layer_norm-float32-5x4096-ramp-gpu"
    status, out, _ = vknorm_command(f"check --simulate {shaders} {case}")
    command = f"check --simulate --subgroup-size {SUBGROUP_SIZES[-1]} {shaders} {case}"
    assert status == 1
    assert f"FAILED {case}: with subgroups of 128, result[" in out
    assert f"  repeat: vknorm {command}\n" in out
    assert vknorm_command(command).out.splitlines()[1:] == out.splitlines()[1:]


def test_a_finding_names_the_line_or_else_the_instruction():
    shaders, place = edited("common/team.glsl", "= value;\n        barrier();", "= value;\n")
    file, _, line = place.rpartition(":")
    race = r"a race on the shared `sums\[1\]\.x`: invocation 1 reads it, and invocation 4 wrote it"
    out = vknorm_command(f"check --simulate {shaders} {ROWS}").out
    assert re.search(rf"with subgroups of 4, {file}:\d+: {race} at line {line}, ", out), out
    assert "\n    value = sums[first + gl_SubgroupInvocationID % subgroups];\n" in out

    built = compile_edited(Path("copy"))
    built.source = None  # as in an installed package
    (case,), _ = select([ROWS])
    where = r"row_norm.subgroup.full, function team_sum, instruction \d+ \(OpLoad\)"
    assert re.search(f"{where}: {race}", Simulator(built).run(case).problem)


def test_a_finding_in_a_linked_function_names_its_line():
    variants = "chain\nchain functions\n"
    shaders, place = edited("chain/integers.glsl", "a % max(b, 1)", "a % b", variants)
    out = vknorm_command(f"check --simulate {shaders} uint8-29x35-sparse-remainder").out
    assert f"{place}: an undefined value" in out, out


def test_flags_that_do_not_go_together():
    no_device = "--simulate opens no device, so it cannot go with --device or --model"
    is_refused("check --simulate --device 0", no_device)
    is_refused("check --simulate --model m.onnx", no_device)
    is_refused("check --subgroup-size 8", "--subgroup-size goes with --simulate")

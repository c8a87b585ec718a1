"""AMD's real compiler, which Mesa runs without the hardware, must keep every value in registers."""

import re
import sys
from dataclasses import replace

import pytest
from drivers import dry_run
from drivers.processes import run

from vknorm._api.device import select, target_of
from vknorm._planning.target import FORCED_PLANS, Target
from vknorm._runtime.pipelines import Pipelines
from vknorm._runtime.session import open_context
from vknorm._shaders.library import library

pytestmark = pytest.mark.drivers


def compile_pipelines(hardware, pipelines):
    """Nothing else: this device cannot allocate."""
    made = Pipelines(open_context(hardware), hardware)
    for (name, words), text in pipelines.items():
        shader = library()[name]
        print(f"PIPELINE {name} {text}", file=sys.stderr, flush=True)
        made.get(shader, words)


def compile_planned(kind):
    """All that the planner picks, then each variant that it left out, as another target uses it."""
    hardware = select("Null hardware")
    assert hardware.kind == kind
    target = target_of(hardware)
    pipelines = dry_run.pipelines(target)
    for tuning in (target.tuning, *FORCED_PLANS.values()):
        for bindings, subgroups in ((4, False), (4, True), (8, False), (8, True)):
            optional = {"subgroups": subgroups, "int64": subgroups}
            seen = {name for name, _ in pipelines}
            if len(seen) < len(library().names):
                other = replace(target, max_bindings=bindings, tuning=tuning, **optional)
                found = dry_run.pipelines(other, most=1 << 23).items()
                last = {key[0]: (key, text) for key, text in found if key[0] not in seen}
                pipelines.update(last.values())
    compile_pipelines(hardware, pipelines)


def compile_too_much():
    target = Target(max_invocations=1024, max_bindings=8)
    x = dry_run.tensor((4096, 1024))
    (dispatch,) = dry_run.plan(target, "layer_norm", x, 1024).dispatches
    constants = {**dispatch.constants, "PACKS": 40, "WORKGROUP": 1024, "TEAM": 1024}
    words = dispatch.shader.constant_words(constants)
    compile_pipelines(select("Null hardware"), {(dispatch.shader.name, words): "too much"})


def spills(family, function, *args):
    """Pipeline -> its counts of spilled registers and scratch bytes.

    Mesa 22.3 may instead crash while it counts, on a pipeline that spills: the last one it names.
    """
    done = run(function, *args, RADV_FORCE_FAMILY=family, RADV_DEBUG="shaderstats,nocache")
    found = {}
    for report in done.stderr.split("PIPELINE ")[1:]:
        counts = re.findall(r"^(?:Spilled [SV]GPRs|Scratch size): (\d+)", report, re.M)
        assert len(counts) == 3, report
        found[report.splitlines()[0]] = [int(count) for count in counts]
    return found


@pytest.mark.parametrize(("family", "kind"), [("navi21", "discrete"), ("renoir", "integrated")])
def test_no_variant_spills(family, kind):
    found = spills(family, compile_planned, kind)
    assert {pipeline.split()[0] for pipeline in found} == set(library().names)
    spilling = [f"{counts} in {pipeline}" for pipeline, counts in found.items() if any(counts)]
    assert not spilling, "\n".join(spilling)


def test_a_spill_would_show():
    (counts,) = spills("renoir", compile_too_much).values()
    assert any(counts)

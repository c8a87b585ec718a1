"""The cases of `vknorm check` on other drivers, limits and memory paths.

tests/testing/test_cases.py runs them all on the default device.
"""

import re
from collections import Counter

import numpy as np
import pytest
from drivers.limits import exceeded
from drivers.processes import VALIDATION, lavapipe_with, run, run_silently
from runtime.rigs import MIB, opened, session_of
from support import EXHAUSTIVE, SHAPED, checked, example, forcing, normal

import vknorm
from vknorm._api.device import engine_of, select
from vknorm._planning.overrides import Overrides
from vknorm._planning.plan import Plan
from vknorm._planning.profiles import PROFILES
from vknorm._planning.target import Target
from vknorm._runtime.hardware import HOST_COHERENT
from vknorm._shaders.library import library
from vknorm.testing import _runner, _selection, assert_accurate


def cases(quick=False):
    return _selection.select([], quick)[0]


def passed(device, chosen):
    outcomes = [_runner.run_trial(device, case) for case in chosen]
    failures = [outcome.explanation for outcome in outcomes if outcome.problem]
    assert outcomes and not failures, "\n".join(failures)
    return outcomes


def shaders(outcomes):
    return {shader for outcome in outcomes for shader in outcome.shaders}


def with_the_same_pipelines(chosen, among, target):
    """lavapipe takes most of a second to compile a pipeline, and then its cases are nearly free."""

    def pipelines(case):
        dispatches = case.prepare(target).plan.dispatches
        return {(d.shader, d.shader.constant_words(d.constants)) for d in dispatches}

    compiled = set().union(*map(pipelines, chosen))
    return [case for case in among if pipelines(case) <= compiled]


def run_on_lavapipe(subgroup_size, variants, more):
    """Run the cases that reach those variants.

    Unless the run is exhaustive, those are the quick cases, and one in four of those that
    `more` matches.
    """
    device = vknorm.default_device()
    assert device.info.driver.startswith("llvmpipe")
    assert device.info.limits["subgroup_size"] == subgroup_size
    target = engine_of(device).target
    chosen, _ = _selection.select([variants], target=target)
    if not EXHAUSTIVE:
        first = [case for case in chosen if case.quick]
        first += [case for case in chosen if re.search(more, case.name)][::4]
        chosen = with_the_same_pipelines(first, chosen, target)
    assert shaders(passed(device, chosen)) >= {name for name in library().names if variants in name}
    checked("layer_norm", normal((4, 64)), 64)
    assert "subgroups" in device.info.features
    if not variants:
        move_data(staged=False)


@pytest.mark.drivers
@pytest.mark.parametrize(
    ("subgroup_size", "variants", "more"),
    [(8, "", "exchange|wide|special|to_b?float16"), (4, ".subgroup", "exchange_failing$")],
    ids=["8 lanes", "4 lanes"],
)
def test_lavapipe_under_the_validation_layer(subgroup_size, variants, more):
    variables = lavapipe_with(subgroup_size)
    run_silently(run_on_lavapipe, subgroup_size, variants, more, **variables, **VALIDATION)


COUNT_LANES = """#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 16) in;
layout(binding = 0) buffer Y { float y[]; };
void main() { y[gl_GlobalInvocationID.x] = subgroupAdd(1.0); }
"""


def count_lanes(subgroup_size):
    y = np.zeros(16, np.float32)
    vknorm.Kernel(COUNT_LANES)(y, threads=16)
    assert y.tolist() == [subgroup_size] * 16


@pytest.mark.drivers
def test_lavapipe_runs_the_code_for_the_width_that_was_asked_for(tmp_path):
    for size in 8, 4:
        run(count_lanes, size, **lavapipe_with(size), MESA_SHADER_CACHE_DIR=str(tmp_path))


@pytest.fixture(scope="module")
def roomy():
    """lavapipe has the 1,024 invocations that SwiftShader lacks. The profiles share pipelines."""
    with vknorm.Device("llvmpipe") as device:
        yield device


@pytest.mark.drivers
@pytest.mark.parametrize("name", PROFILES)
def test_profile(roomy, name):
    share = slice(None) if EXHAUSTIVE else slice(list(PROFILES).index(name), None, len(PROFILES))
    with forcing(roomy, profile=name, kind="integrated"):
        outcomes = passed(roomy, cases(quick=True)[share])
        # The GPU planner's own choices, with rows that fill its largest workgroup.
        longest = engine_of(roomy).target.register_elements
        checked("layer_norm", normal((3, longest), mean=10), longest, device=roomy)
        for axis in (1, -1):
            x = normal((2, 64, 64, 64), "float16")
            arguments = example("group_norm", x.shape, channel_axis=axis) | {"residual": x[::-1]}
            checked("group_norm", x, **arguments, device=roomy)
        plans = [job.call.plan for job in engine_of(roomy).jobs.values()]
    assert any(re.search("shared|subgroup", shader) for shader in shaders(outcomes))
    for plan in [*plans, *(Plan(outcome.dispatches) for outcome in outcomes)]:
        assert not exceeded(plan, PROFILES[name])


def every_transfer(device):
    """NumPy in and out, small and large, in place, and mixed with arrays that are reused."""
    for name in SHAPED:
        for shape in ((2, 4, 8, 64), (2, 4, 2 * MIB // 2048, 64)):
            x, arguments = normal(shape), example(name, shape)
            checked(name, x, **arguments, device=device)
            checked(name, x, **arguments, out=x, device=device)
            array = vknorm.asarray(x, device=device)
            for _ in range(3):
                getattr(vknorm, name)(array, **arguments)
            checked(name, array, **arguments, out=np.empty_like(x))
    x = normal((64, 64))
    array = vknorm.asarray(x, device=device)
    graph = vknorm.capture(lambda a: vknorm.layer_norm(a, 64), array)
    for _ in range(1200):  # over several submissions
        y = graph(array)
    assert_accurate(y, "layer_norm", x, 64)


@pytest.mark.slow
def test_the_staged_path():
    with opened(staged=True) as device:
        assert session_of(device).pool is not session_of(device).host_pool
        every_transfer(device)


@pytest.mark.slow
@pytest.mark.parametrize("serial", [False, True], ids=["gpu", "software"])
def test_bindings_so_small_that_every_operation_is_split(serial):
    shape = 2, 8, 33, 20
    calls = [(name, (normal(shape),), example(name, shape)) for name in (*SHAPED, "moments")]
    calls.append(("group_norm", (normal(shape),), example("group_norm", shape, channel_axis=-1)))
    calls.append(("coefficients", (normal((64, 64)), normal((64, 64)) ** 2 + 1), {}))
    with opened(
        target={"max_binding_bytes": 4096, "overrides": Overrides(serial=serial)}
    ) as device:
        engine = engine_of(device)
        for name, arrays, arguments in calls:
            engine.jobs.clear()
            checked(name, *arrays, **arguments, device=device)
            (call,) = (job.call for job in engine.jobs.values())
            assert not exceeded(call.plan, engine.target), name
            assert max(Counter(d.shader for d in call.plan.dispatches).values()) > 1, name


def move_data(staged):
    with opened(staged) as device:
        every_transfer(device)
    # Copies in pieces, a call over many submissions, and real flushes.
    Target.submission_bytes = MIB
    types = [(flags & ~HOST_COHERENT, heap) for flags, heap in select(None).memory_types]
    with opened(staged, memory_types=types) as device:
        checked("layer_norm", normal((4 * MIB // 256 + 1, 64)), 64, device=device)
        vknorm.layer_norm(vknorm.asarray(normal((8192, 64)), device=device), 64)  # left in flight


def run_staged():
    with opened(staged=True) as device:
        passed(device, cases(quick=True)[:: 1 if EXHAUSTIVE else 3])
    move_data(staged=True)


@pytest.mark.drivers
def test_the_staged_path_under_the_validation_layer():
    run_silently(run_staged, VKNORM_DEVICE="swiftshader", **VALIDATION)


def drop_the_barriers():
    """The queue is told that nothing is written."""
    for name in library().names:
        shader = library()[name]
        bindings = tuple(binding._replace(written=False) for binding in shader.interface.bindings)
        vars(shader)["interface"] = shader.interface._replace(bindings=bindings)
    x = vknorm.asarray(normal((4, 64)))
    for _ in range(2):
        x = vknorm.layer_norm(x, 64)
    x.numpy()


@pytest.mark.drivers
@pytest.mark.parametrize("driver", ["swiftshader", "llvmpipe"])
def test_the_validation_layer_would_report_a_missing_barrier(driver):
    assert "SYNC-HAZARD" in run(drop_the_barriers, VKNORM_DEVICE=driver, **VALIDATION).stdout

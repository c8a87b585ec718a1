"""The runner must notice each way in which a pass can go wrong. The faults here are in the plan."""

from dataclasses import replace

import pytest
from support import forcing, raises

import vknorm
from vknorm._api.device import Device, engine_of, open_device, target_of
from vknorm._planning.plan import Dispatch, Range
from vknorm._runtime import _native
from vknorm._runtime.pipelines import Pipelines
from vknorm._shaders.library import library
from vknorm.testing import Case
from vknorm.testing._runner import run_trial
from vknorm.testing._selection import select
from vknorm.testing._tensors import Same, Tensor
from vknorm.testing._trial import Trial

X, WEIGHT, SUM, RESULT, SCRATCH = 0, 1, 5, 7, 8  # slots of layer_norm
ROWS = Tensor((4, 64), values="ones")  # every result is 0


def layer_norm(setup="software", **more):
    recipe = {"x": ROWS, "normalized_shape": 64, "weight": Tensor((64,), values="ones"), **more}
    return Trial("rows", "layer_norm", recipe, setup)


def copy(source, target, quads=1, bound=None):
    """Copy between two (slot, quad), through bindings of `bound` quads from the slots' starts."""
    ranges = [Range(slot, 0, 16 * (bound or at + quads)) for slot, at in (source, target)]
    push = {"first": 0, "end": quads, "x_at": source[1], "y_at": target[1]}
    return Dispatch(
        library()["copy"], {"WORKGROUP": 32}, push, tuple(ranges), (-(-quads // 32), 1, 1), 0
    )


@pytest.fixture
def outcome_with(monkeypatch, device):
    def outcome(change, case=None):
        prepare = Trial.prepare

        def changed(self, target):
            call = prepare(self, target)
            plan = replace(call.plan, dispatches=tuple(change(call.plan.dispatches)))
            return replace(call, plan=plan)

        monkeypatch.setattr(Trial, "prepare", changed)
        return run_trial(device, case or layer_norm())

    return outcome


def test_a_sound_case_passes_with_the_same_digest_each_time(device):
    trials = layer_norm(), layer_norm(), layer_norm(x=Tensor((4, 64)))
    first, again, other = (run_trial(device, trial) for trial in trials)
    assert (first.problem, first.explanation, first.error) == (None, "", 0)
    assert 0 < other.error < 1
    assert first.digest == again.digest != other.digest


def test_a_wrong_element_is_explained_in_full(outcome_with, device):
    outcome = outcome_with(lambda _: [copy((X, 0), (RESULT, 0), 64)])
    assert outcome.explanation == (
        "rows: result[0, 0] is 1, exact 0; error 1, bound 1e-06\n"
        "  call:   layer_norm(x=<float32 (4, 64)>, normalized_shape=64, weight=<float32 (64,)>)\n"
        "  shader: copy WORKGROUP=32\n"
        f"  repeat: vknorm check --device {device.info.index} rows"
    )
    with raises(AssertionError, outcome.explanation):
        Case("rows", "layer_norm", layer_norm().recipe, "software").check()


def test_an_output_that_is_not_written(outcome_with):
    assert outcome_with(lambda _: []).problem == (
        "result[0, 0] is nan, exact 0; error nan, bound 1e-06; result[0, 0] was never written"
    )


def test_poison_does_not_pass_for_an_expected_nan(outcome_with):
    case = layer_norm(x=Tensor((1, 64), values="nonfinite"))
    assert outcome_with(lambda _: [], case).problem == "result[0, 0] was never written"


def test_a_wrong_sum(outcome_with):
    case = layer_norm(residual=ROWS, sum_out=ROWS)
    outcome = outcome_with(lambda plan: [*plan, copy((X, 0), (SUM, 17))], case)
    assert outcome.problem == "sum_out[1, 4] is 1, exact 2; error 1, bound 3e-05"


@pytest.mark.parametrize(
    ("target", "bound", "where"),
    [
        ((RESULT, 64), None, "1024 of result, which has 1024"),
        ((RESULT, 64), 64, "1024 of result, which has 1024"),  # a driver may drop this write
        ((WEIGHT, 16), None, "256 of weight, which has 256"),
        ((WEIGHT, 3), None, "48 of weight, which has 256"),
    ],
)
def test_a_stray_write(outcome_with, target, bound, where):
    case = layer_norm(x=Tensor((4, 64)))
    outcome = outcome_with(lambda plan: [*plan, copy((X, 0), target, bound=bound)], case)
    assert outcome.problem == f"stray write at byte {where} bytes"


def test_a_copy_from_one_guard_to_another(outcome_with):
    outcome = outcome_with(lambda plan: [*plan, copy((X, 64), (RESULT, 64))])
    assert outcome.problem == "stray write at byte 1024 of result, which has 1024 bytes"


def test_a_write_before_a_buffer(outcome_with):
    early = copy((X, 0), (RESULT, 15))
    early = replace(early, ranges=(early.ranges[0], Range(RESULT, -256, 256)))
    outcome = outcome_with(lambda plan: [*plan, early])
    assert outcome.problem == "stray write at byte -16 of result, which has 1024 bytes"


def test_a_write_past_a_scratch_buffer(outcome_with, device):
    case = layer_norm("software_split")
    size = case.prepare(engine_of(device).target).plan.scratch[0]
    outcome = outcome_with(lambda plan: [*plan, copy((X, 0), (SCRATCH, size // 16))], case)
    assert outcome.problem == (
        f"stray write at byte {size} of scratch buffer 0, which has {size} bytes"
    )


def test_a_write_between_the_elements_of_a_view(outcome_with):
    case = layer_norm(out=Tensor((4, 64), layout="sliced"))
    outcome = outcome_with(lambda plan: [*plan, copy((X, 0), (6, 2))], case)
    assert outcome.problem == "stray write at byte 32 of out, which has 1300 bytes"


def test_a_result_that_depends_on_what_memory_held(outcome_with):
    case = layer_norm("software_split")
    problem = outcome_with(lambda plan: plan[1:], case).problem
    assert problem.startswith("result[0, 0] is nan, exact 0; error nan, bound 1e-06; result[0, 0] ")


def test_an_input_may_change_where_it_is_the_output(device):
    assert run_trial(device, layer_norm(out=Same("x"))).problem is None


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        (-13, "Error: the driver of {} reported a refusal"),
        (
            -4,
            "DeviceLostError: {} was lost, and its arrays with it; "
            "the next call on NumPy arrays opens it afresh",
        ),
    ],
)
def test_a_driver_error_fails_one_case_and_the_run_goes_on(monkeypatch, code, problem):
    def refuse_once(*_):
        monkeypatch.undo()
        raise _native.VulkanError(code, "a refusal")

    with Device() as device:
        monkeypatch.setattr(Pipelines, "get", refuse_once)
        failed, passed = (run_trial(device, layer_norm()) for _ in range(2))
        assert failed.problem == f"raised {problem.format(device.info.name)}"
        assert f"\n  shader: {failed.shaders[0]} " in failed.explanation
        assert (failed.digest, passed.problem) == (None, None)


def test_the_device_keeps_its_own_limits_and_plans(device):
    (case,), _ = select(["group_norm-float32-3x6x11x13-ramp-one_pass"])
    before = engine_of(device).target
    with forcing(device, profile="minimum", max_workgroups=1):
        outcome = run_trial(device, case)
    assert outcome.problem is None
    assert "row_norm.shared.lean" in outcome.shaders
    assert {dispatch.grid[0] for dispatch in outcome.dispatches} == {1}
    assert engine_of(device).target == before


def test_the_staged_path_gives_the_same_bits(device):
    case, hardware = layer_norm(x=Tensor((4, 64))), engine_of(device).hardware
    with open_device(hardware, target_of(hardware), staged=True) as staged:
        outcome = run_trial(staged, case)
    assert (outcome.problem, outcome.digest) == (None, run_trial(device, case).digest)


def test_the_command_repeats_the_profile():
    with vknorm.Device(profile="minimum") as device:
        command = run_trial(device, layer_norm(eps=-1)).explanation.splitlines()[-1]
        assert (
            command == f"  repeat: vknorm check --device {device.info.index} --profile minimum rows"
        )

"""The caches of plans and pipelines, and doing without subgroups where a driver fails them."""

from dataclasses import replace

import pytest
from runtime.rigs import opened, session_of
from support import checked, normal, raises

import vknorm
from vknorm._api.device import engine_of
from vknorm._execution.engine import Engine
from vknorm._planning.target import Tuning
from vknorm._runtime import _native, pipelines
from vknorm._runtime.session import in_session
from vknorm.testing import assert_accurate


def test_a_new_size_compiles_nothing():
    with opened() as device:
        checked("layer_norm", normal((4, 64)), 64, device=device)
        compiled = session_of(device).pipelines.compiled
        for rows in range(5, 9):
            checked("layer_norm", normal((rows, 64)), 64, eps=rows, device=device)
        assert session_of(device).pipelines.compiled == compiled > 0


def test_new_scalars_need_no_new_plan():
    x = normal((2, 8, 4, 4))
    with opened() as device:
        for n in (1, 2, 3):
            checked("group_norm", x, 2, eps=n, activation=("clip", -n / 4, n), device=device)
            checked("local_response_norm", x, 3, n, n + 0.1, n, device=device)
        assert device.memory_stats()["plans"] == 2


def test_each_call_in_a_graph_keeps_its_own_scalars():
    def both(x):
        return [vknorm.layer_norm(x, 8, eps=eps) for eps in (0, 9)]

    x = normal((2, 8))
    for y, eps in zip(vknorm.capture(both, x)(x), (0, 9), strict=True):
        assert_accurate(y, "layer_norm", x, 8, eps=eps)


def test_an_evicted_pipeline_still_serves_queued_work(monkeypatch):
    monkeypatch.setattr(pipelines, "_MOST_PIPELINES", 1)
    with opened() as device:
        x, results = vknorm.asarray([[-2.0, 3.0]], device=device), []
        for activation in (None, "relu", ("clip", -1, 1)):
            results.append(vknorm.scale_shift(x, [1, 1], activation=activation))
            engine_of(device).jobs.clear()
        assert device.memory_stats()["pipelines"] == 1
        assert [y.numpy().tolist() for y in results] == [[[-2, 3]], [[0, 3]], [[-1, 1]]]


@pytest.fixture
def cooperating(device):
    """A device on the GPU plans, with subgroups. Both software drivers have them."""
    assert "subgroups" in device.info.features
    with opened(target={"tuning": Tuning(serial=False)}) as fresh:
        yield fresh


def shaders(device):
    calls = engine_of(device).jobs.values()
    return {dispatch.shader.name for job in calls for dispatch in job.call.plan.dispatches}


def spoil_subgroups(monkeypatch, spoil):
    original, tried = Engine.load, []

    def load(self, call):
        fast = [dispatch for dispatch in call.plan.dispatches if "subgroup" in dispatch.shader.name]
        tried.extend(fast)
        dispatches = tuple(spoil(d) if d in fast else d for d in call.plan.dispatches)
        return original(self, replace(call, plan=replace(call.plan, dispatches=dispatches)))

    monkeypatch.setattr(Engine, "load", in_session(load))
    return tried


def reject(code):
    def spoil(dispatch):
        raise _native.VulkanError(code, "injected")

    return spoil


def reject_only_rms(dispatch):
    return reject(-13)(dispatch) if dispatch.constants.get("NORM") == "RMS" else dispatch


def miscompile(dispatch):
    """Sums then cover only a part of each row."""
    team = dispatch.constants["TEAM"] // 2
    return type(dispatch)(**vars(dispatch) | {"constants": {**dispatch.constants, "TEAM": team}})


def test_subgroups_that_work_are_used(cooperating):
    checked("rms_norm", normal((5, 512)), 512, device=cooperating)
    assert any("subgroup" in name for name in shaders(cooperating))


@pytest.mark.parametrize(
    "spoil", [reject(-13), reject_only_rms, miscompile], ids=["all", "one", "wrong"]
)
def test_subgroups_that_fail_are_given_up_once(cooperating, monkeypatch, spoil):
    tried = spoil_subgroups(monkeypatch, spoil)
    checked("rms_norm", normal((5, 512)), 512, device=cooperating)
    assert tried
    tried.clear()
    checked("rms_norm", normal((6, 512)), 512, device=cooperating)
    assert not tried
    assert not any("subgroup" in name for name in shaders(cooperating))
    assert "subgroups" not in cooperating.info.features


def test_a_lack_of_memory_is_not_blamed_on_subgroups(cooperating, monkeypatch):
    spoil_subgroups(monkeypatch, reject(-1))
    message = f"the driver of {cooperating.info.name} reported injected"
    with raises(vknorm.OutOfMemoryError, message):
        vknorm.rms_norm(normal((5, 512)), 512, device=cooperating)
    assert "subgroups" in cooperating.info.features

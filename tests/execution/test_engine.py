"""The caches of plans and pipelines."""

from runtime.rigs import opened, session_of
from support import checked, normal

import vknorm
from vknorm._api.device import engine_of
from vknorm._runtime import pipelines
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

"""A decoder's views grow with each token, and must not compile a pipeline for each length."""

import random

import numpy as np
import pytest
from support import TARGETS, dense, normal, prepared, table

import vknorm
import vknorm.testing
from vknorm._api.device import engine_of

CACHE = dense("float16", (4, 4096, 64))
SCORES = dense("float16", (4, 8, 4096))
IMAGE = dense("float16", (2, 8, 40, 4096))


def tokens(t):
    return CACHE.select(np.s_[:, :t])


def lines(t):
    return IMAGE.select(np.s_[:, :, 1:, :t])


CALLS = {
    "rms_norm": lambda t: {"x": tokens(t), "normalized_shape": 64},
    "layer_norm": lambda t: {"x": tokens(t), "residual": tokens(t), "normalized_shape": 64},
    "softmax": lambda t: {"x": SCORES.select(np.s_[..., :t])},
    "log_softmax": lambda t: {"x": tokens(t), "axis": 1},
    "normalize": lambda t: {"x": dense("float16", (4, t, 64)), "out": tokens(t), "axis": -1},
    "group_norm": lambda t: {"x": lines(t), "num_groups": 2},
    "scale_shift": lambda t: {"x": lines(t), "scale": dense("float16", (8,))},
    "local_response_norm": lambda t: {"x": lines(t), "size": 5},
}


def pipelines(dispatches):
    return frozenset((d.shader, d.shader.constant_words(d.constants)) for d in dispatches)


@table(name=CALLS, target=["discrete", "software"])
def test_a_new_length_of_a_view_seldom_needs_a_new_pipeline(name, target):
    lengths = random.Random(0).sample(range(1024, 2048), 150)
    plans = [prepared(name, TARGETS[target], **CALLS[name](t)).plan for t in lengths]
    needed = [pipelines(plan.dispatches) for plan in plans]
    seen, new = frozenset().union(*needed[:100]), needed[100:]
    assert sum(not each <= seen for each in new) <= len(new) / 10


def test_a_decoders_loop_settles_on_its_pipelines():
    cache, expected = vknorm.zeros((2, 40, 8)), np.zeros((2, 40, 8), np.float32)
    engine, seen = engine_of(cache.device), []
    for t in range(20, 38):
        key = normal((2, 8), seed=t)
        cache[:, t] = expected[:, t] = key
        cache[:, :t] *= 0.5
        expected[:, :t] *= 0.5
        for name, arguments in ("rms_norm", {"normalized_shape": 8}), ("softmax", {}):
            result = getattr(vknorm, name)(cache[:, : t + 1], **arguments).numpy()
            vknorm.testing.assert_accurate(result, name, expected[:, : t + 1], **arguments)
        seen.append(pipelines(d for job in engine.jobs.values() for d in job.call.plan.dispatches))
    # Lengths still differ in how they align with a load.
    assert seen[-1] == seen[7]


@pytest.mark.parametrize("views", [1, 3, 4])
def test_views_beyond_what_a_pass_can_push_are_copied(views):
    """Each has gaps of its own."""
    names = "x", "residual", "gate", "out"
    arrays = {name: normal((2, 3, 16), seed=i) for i, name in enumerate(names)}
    given = {name: vknorm.asarray(array) for name, array in arrays.items()}
    for extra, name in enumerate(names[:views], 1):
        given[name] = vknorm.zeros((2, 3, 16 + 4 * extra))[..., :16]
        given[name][...] = arrays[name]
    result = vknorm.rms_norm(**given, normalized_shape=16).numpy()
    del arrays["out"]
    vknorm.testing.assert_accurate(result, "rms_norm", **arrays, normalized_shape=16)

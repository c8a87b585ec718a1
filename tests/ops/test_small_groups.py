"""Rows of a few elements and low columns, of which a GPU's invocations take four at a time."""

import random

import numpy as np
import pytest
from support import EXHAUSTIVE, TARGETS, affine, dense, normal, on, prepared

import vknorm
from vknorm.testing import assert_accurate


@pytest.mark.parametrize("name", ["normalize", "softmax"])
@pytest.mark.parametrize(
    ("shape", "shader"),
    [((4_000_001, 3), "rows_abreast"), ((8, 150, 128, 128), "columns_abreast")],
)
def test_they_take_one_dispatch(name, shape, shader):
    plan = prepared(name, TARGETS["discrete"], x=dense("float16", shape), axis=1).plan
    assert [d.shader.name.split(".")[0] for d in plan.dispatches] == [shader]


@pytest.mark.parametrize("target", TARGETS)
def test_softmax_over_a_long_first_axis_copies_nothing(target):
    plan = prepared("softmax", TARGETS[target], x=dense("float32", (4096, 4096)), axis=0).plan
    assert all("of_softmax" in d.shader.name for d in plan.dispatches)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(400 if EXHAUSTIVE else 16))
def test_random_shapes_and_views(seed):
    rng = random.Random(seed)
    dtype = rng.choice(["float32", "float16"])
    if rng.random() < 0.5:
        shape, axes = (rng.randint(1, 3), rng.randint(1, 400), rng.randint(2, 15)), (0, 1, 2)
    else:
        shape, axes = (rng.randint(1, 3), rng.randint(2, 200), rng.randint(16, 70)), (0, 2, 1)
    margin = rng.choice([0, 0, 1, 4])
    house = normal((*shape[:2], shape[2] + margin), dtype, mean=3, seed=seed)
    x = house[..., margin:].transpose(axes)
    length = x.shape[-1]
    name, arguments = rng.choice(
        [
            ("layer_norm", {"normalized_shape": length, **affine(length), "activation": "silu"}),
            ("rms_norm", {"normalized_shape": length, "residual": normal((length,), dtype)}),
            ("normalize", {"axis": -1, "p": 1}),
            ("softmax", {"mask": np.arange(length) % 3 < 2}),
            ("log_softmax", {"scale": 0.5}),
        ]
    )
    housed = vknorm.asarray(house)
    view = housed[..., margin:].transpose(axes)
    with on("gpu"):
        result = getattr(vknorm, name)(view, **arguments, out=rng.choice([None, view]))
    assert_accurate(result.numpy(), name, x, **arguments)
    np.testing.assert_array_equal(housed.numpy()[..., :margin], house[..., :margin])

"""Each recipe of docs/fusions.md, captured, against the PyTorch in its own comment."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import vknorm

PAGE = (Path(__file__).parents[2] / "docs" / "fusions.md").read_text("utf-8")
SET_UP, *RECIPES = re.findall(r"```python\n(.*?)```", PAGE, re.S)


def tensors(values):
    arrays = {name: a for name, a in values if isinstance(a, vknorm.Array)}
    return {name: torch.from_numpy(array.numpy()) for name, array in arrays.items()}


@pytest.mark.parametrize("code", RECIPES, ids=lambda code: re.search(r"def (\w+)", code)[1])
def test_a_recipe_is_its_comment(code, device):
    scope, ran = {}, []
    exec(SET_UP, scope)

    def run(recipe, *arrays):
        given = dict(zip(recipe.__code__.co_varnames, arrays, strict=False))
        theirs = tensors([*scope.items(), *given.items()]) | {
            "torch": torch,
            "F": torch.nn.functional,
        }
        *steps, last = re.split(r"; |\n", "\n".join(re.findall(r"^    # (.*)", code, re.M)))
        exec("\n".join(steps), theirs)
        expected = eval(last, theirs)

        graph, before = vknorm.capture(recipe, *arrays), device.counters()
        y = graph(*arrays)
        assert all(device.counters()[name] == before[name] for name in ("uploads", "downloads"))
        pairs = [(given[name], theirs[name]) for name in given]
        for ours, wanted in pairs if y is None else [*pairs, (y, expected)]:
            rtol = 1e-3 if ours.dtype == np.float16 else 2e-5
            np.testing.assert_allclose(ours.numpy(), wanted.numpy(), rtol, 2e-5, strict=True)
        ran.append(recipe)

    exec(code, scope := scope | {"run": run})
    assert len(ran) == 1

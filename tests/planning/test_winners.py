"""A class's winner serves shapes that were never tuned, where it is legal."""

from dataclasses import replace

import pytest
from support import TARGETS, prepared
from tuning_support import layer_norm_passes

from vknorm._core.view import dense
from vknorm._planning.overrides import FORCED_PLANS
from vknorm._planning.winners import ProblemClass, Traits, Winners

GPU = replace(TARGETS["integrated"], workgroups_progress=True)
ROWS = ProblemClass("rows", "norm32", (10.5, 11.0))  # of 256 rows of 2,048
REREAD = Traits("reread", {"team": 5})


def tuned(table, **changes):
    return replace(GPU, winners=Winners(table), **changes)


@pytest.mark.parametrize(
    ("shape", "dtype", "taken"),
    [
        ((256, 2048), "float32", "row_apply"),
        ((301, 1777), "float32", "row_apply"),
        ((3, 100, 3001), "float32", "row_apply"),
        ((8192, 64), "float32", "row_norm"),
        ((2, 2048), "float32", "row_norm"),
        ((512, 2048), "float16", "row_norm"),
    ],
)
def test_a_winner_serves_its_neighbours_and_no_others(shape, dtype, taken):
    assert layer_norm_passes(GPU, shape, dtype) == ["row_norm"]
    assert layer_norm_passes(tuned({ROWS: [REREAD]}), shape, dtype) == [taken]


def test_the_nearest_class_decides_even_if_nothing_won_in_it():
    target = tuned({ROWS: [REREAD], ROWS._replace(coordinates=(10.5, 10.0)): []})
    assert layer_norm_passes(target, (256, 2048)) == ["row_apply"]
    assert layer_norm_passes(target, (512, 1024)) == ["row_norm"]


def test_a_winner_that_is_not_legal_gives_way_to_the_next():
    table, x = {ROWS: [Traits("exchange", {}), REREAD]}, dense("float32", (256, 2048))
    assert layer_norm_passes(tuned(table), x.shape) == ["row_exchange"]
    exporting = tuned(table, may_wait=False)
    (dispatch,) = prepared("layer_norm", exporting, x=x, normalized_shape=2048).plan.dispatches
    assert (dispatch.shader.name, dispatch.constants["TEAM"]) == ("row_apply.subgroup.full", 32)


def test_a_forced_plan_ignores_the_winners():
    target = tuned({ROWS: [REREAD]}, overrides=FORCED_PLANS["one_pass"])
    assert layer_norm_passes(target, (256, 2048)) == ["row_norm"]

"""Every case on the default device, and what the cases reach."""

import re
import sys
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from support import DISCRETE, SHORT_STORES, TARGETS, assert_same_bits, raises

import vknorm
from vknorm._planning.overrides import FORCED_PLANS
from vknorm._planning.target import Target
from vknorm._shaders.library import library
from vknorm.testing import assert_accurate, cases
from vknorm.testing._members import MEMBERS
from vknorm.testing._runner import run_trial
from vknorm.testing._selection import select, shaders_of

CAPABLE = {
    "discrete": DISCRETE,
    "integrated": TARGETS["integrated"],
    "software": replace(TARGETS["software"], subgroups=True),
}


def trials(*filters, quick=False):
    return select(filters, quick)[0]


def dispatches(target, chosen=None):
    chosen = trials() if chosen is None else chosen
    return [d for case in chosen for d in case.prepare(target).plan.dispatches]


def thinned(every_case):
    """The plain tests take the quick cases, which reach every variant, and one in 12 others."""
    quick = {trial.name for trial in trials(quick=True)}
    return [
        pytest.param(
            c, id=c.name, marks=[pytest.mark.slow] if i % 12 and c.name not in quick else []
        )
        for i, c in enumerate(every_case)
    ]


@pytest.mark.parametrize("case", thinned(cases()))
def test_case(case):
    case.check()


@pytest.mark.parametrize(
    "trial", [t for t in trials() if t.operation in MEMBERS], ids=lambda t: t.name
)
def test_member(trial, device):
    assert run_trial(device, trial).explanation == ""


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("target", CAPABLE)
def test_every_compiled_variant_is_reached(target, quick):
    capable = replace(CAPABLE[target], int64=True, features=SHORT_STORES)
    reached = {n for d in dispatches(capable, trials(quick=quick)) for n in d.shader.variants}
    assert reached == set(library().names)


def test_a_minimal_device_reaches_all_that_it_supports_and_no_more():
    supported = {name for name in library().names if not re.search("subgroup|full|short", name)}
    assert {n for d in dispatches(Target()) for n in d.shader.variants} == supported


def test_every_specialization_constant_varies_and_every_code_is_used():
    seen, codes = defaultdict(set), set()
    for dispatch in dispatches(replace(CAPABLE["software"], truncates_halves=False)):
        shader = dispatch.shader
        words = shader.constant_words(dispatch.constants)
        for index, name, *_ in shader.interface.constants:
            seen[name].add(words[index])
        codes.update(value for value in dispatch.constants.values() if isinstance(value, str))
    assert [name for name, values in seen.items() if len(values) < 2] == []
    assert set(library()["copy"].codes) - codes == {"ABSENT"}  # which is never named


def test_every_operation_and_plan_has_cases():
    assert {case.operation for case in cases()} == set(vknorm.reference.__all__)
    assert {case.setup.split("+")[0] for case in trials()} == {*FORCED_PLANS, "default", "gpu"}


@pytest.mark.parametrize("operation", vknorm.reference.__all__)
def test_small_bindings_split_every_operation(operation):
    chosen = [case for case in trials("+small") if case.operation == operation]
    run = dispatches(DISCRETE, chosen)
    assert any(dispatch.push["first"] > 0 for dispatch in run)
    assert max(part.size for dispatch in run for part in dispatch.ranges) <= 4096


@pytest.mark.parametrize("target", CAPABLE)
def test_each_exchange_runs_whole_and_in_parts_and_with_every_wait_failing(target):
    seen = set()
    for case in trials("exchange"):
        run = [d for d in dispatches(CAPABLE[target], [case]) if "exchange" in d.shader.name]
        for d in run:
            waits = "failing" if d.constants.get("WITHHELD") else "lag" if d.push["lag"] else "held"
            family = "softmax" if "softmax" in d.shader.name else d.shader.name.partition("_")[0]
            seen.add((family, waits, len(run) > 1))
    families = "row", "column", "softmax"
    assert seen == set(product(families, ("failing", "lag", "held"), (False, True)))


def test_the_cases_need_few_pipelines():
    """Compiling them is most of the time that a check takes on a software driver.

    The limit grows with the cases, but they must go on sharing: a size or a number that became a
    specialization constant would give nearly every case a pipeline of its own.
    """
    run = dispatches(CAPABLE["software"])
    pipelines = {(d.shader, d.shader.constant_words(d.constants)) for d in run}
    assert len(pipelines) <= len(trials()) / 2


def test_names_are_unique_and_need_no_quotes():
    names = [case.name for case in trials()]
    assert len(set(names)) == len(names)
    assert [name for name in names if not re.fullmatch(r"[a-z][a-z0-9_+-]*", name)] == []


def test_filters():
    everything, name = cases(), "group_norm-float32-3x6x11x13-ramp-split"
    assert [case.name for case in cases(name)] == [name]  # though others start with it
    either = [c for c in everything if c.operation in ("rms_norm", "moments")]
    assert cases("moments", "RMS_", "rms_norm") == either
    both = [c for c in everything if c.operation == "rms_norm" and "bfloat16" in c.name]
    assert cases("rms*bfloat16") == both != []
    assert cases("group_norm", quick=True) == [c for c in cases(quick=True) if "group_n" in c.name]


def test_with_a_target_a_filter_also_names_shaders():
    found, _ = select(["merge.*shared"], target=DISCRETE)
    names = {"merge.shared", "merge.of_softmax.shared", "merge.of_plain.shared"}
    assert found == [case for case in trials() if names & shaders_of(case, DISCRETE)] != []


def test_a_filter_must_match():
    with raises(ValueError, "no case matches 'grup'; `vknorm check --list` names them all"):
        cases("rms_norm", "grup")
    with raises(ValueError, "no quick case matches 'huge'; `vknorm check --list` names them all"):
        cases("huge", quick=True)
    with raises(TypeError, "a filter must be a string; got ['rms_norm']"):
        cases(["rms_norm"])


def test_without_ml_dtypes_only_bfloat16_is_left_out(monkeypatch):
    everything = trials()
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    kept, left_out = select([])
    assert [case.name for case in cases()] == [t.name for t in kept if t.operation not in MEMBERS]
    assert left_out == [case for case in everything if "bfloat16" in case.call_text()] != []
    assert len(kept) + len(left_out) == len(everything)
    assert set(trials(quick=True)) == {case for case in everything if case.quick}


@pytest.mark.parametrize(
    "name", ["13-ramp-software", "13-ramp-in_place-software", "13-ramp-fused-software", "2x2x11"]
)
def test_arguments_are_fresh_and_serve_an_ordinary_call(name):
    case = cases(name)[0]
    first, second = case.arguments(), case.arguments()
    assert_same_bits(first["x"], second["x"])
    assert not np.shares_memory(first["x"], second["x"])
    result = getattr(vknorm, case.operation)(**first)
    assert (result is first["x"]) == ("in_place" in name)
    assert_accurate(result, case.operation, **second)

"""The file of `vknorm tune`: old, damaged and half-written ones."""

import json
import math
import os
import random
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from command_line import succeeds
from drivers.limits import exceeded
from support import TARGETS, prepared, raises
from tuning_support import layer_norm_passes, warned

import vknorm
from vknorm._api import tuning
from vknorm._api.device import engine_of
from vknorm._core.view import dense
from vknorm._planning.winners import ProblemClass, Traits, Winners

SAMPLE = Path(__file__).with_name("tuning_v1.json")
RELEASED = Path(__file__).parents[1] / "released" / "0.2.0" / "tuning.json"
GPU = SimpleNamespace(name="Some GPU", driver="Some driver", driver_version=7)
TARGET = replace(TARGETS["integrated"], workgroups_progress=True)
ROWS = ProblemClass("rows", "norm32", (10.5, 11.0))  # of 256 rows of 2,048
COLUMNS = ProblemClass("columns", "norm32", (10.0, 10.0, 1.5, 4.0))
SPLIT = [Traits("split", {"merge": 0.5})]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("VKNORM_TUNING", str(path := tmp_path / "tuning.json"))
    return path


def sample():
    return json.loads(SAMPLE.read_text())


def opened(path, content=None, hardware=GPU, target=TARGET):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return warned(tuning.winners_for, hardware, target)


def test_a_version_1_file_opens_and_steers_the_planner(path):
    winners, said = opened(path, sample())
    assert said == []
    assert [traits.method for traits in winners.table[ROWS]] == ["split", "reread"]
    assert winners.table[COLUMNS] == [Traits("held exchange", {"tile": 6, "packs": 3, "lag": 0})]
    tuned = replace(TARGET, winners=winners)
    assert layer_norm_passes(TARGET, (256, 2048)) == ["row_norm"]
    assert layer_norm_passes(tuned, (256, 2048)) == ["row_reduce", "merge", "row_apply"]
    assert image_plan(tuned).dispatches[0].shader.name.startswith("column_exchange")


def test_the_winner_that_a_release_stored_takes_effect(tmp_path):
    def passes(name, flags=""):
        call = "layer_norm --shape 16,16384 --normalized-shape 16384"
        succeeds(f"export {call} {flags} -o {tmp_path / name}")
        return {file.name.partition(".")[0] for file in (tmp_path / name).glob("*.spv")}

    assert passes("tuned", f"--tuning {RELEASED}") == {"row_reduce", "merge", "row_apply"}
    assert "merge" not in passes("untuned")


def test_every_entry_that_a_release_stored_survives_tuning_again(path):
    path.write_bytes(RELEASED.read_bytes())
    (released,) = json.loads(RELEASED.read_text())["sections"]
    same_device = SimpleNamespace(**released["for"])
    tuning.save(path, GPU, TARGET, None, {ROWS: SPLIT})
    tuning.save(path, same_device, same_device, None, {COLUMNS: SPLIT})
    stored = json.loads(path.read_text())
    assert (stored["version"], stored["sections"][1]["entries"][:-1]) == (2, released["entries"])
    winners, said = opened(path, hardware=same_device, target=same_device)
    assert (len(winners.table), said) == (13, [])


def test_each_driver_and_set_of_limits_has_its_own_winners(path):
    newer, lower = SimpleNamespace(**vars(GPU) | {"driver_version": 8}), TARGETS["minimum"]
    tuning.save(path, GPU, TARGET, None, {ROWS: SPLIT})
    assert opened(path, hardware=newer) == opened(path, target=lower) == (None, [])
    tuning.save(path, GPU, lower, "minimum", {COLUMNS: []})
    assert opened(path)[0].table == {ROWS: SPLIT}
    assert opened(path, target=lower)[0].table == {COLUMNS: []}


def test_a_newer_file_is_neither_used_nor_replaced(path):
    message = (
        f"{path} is a vknorm tuning file of version 3, from a newer vknorm; "
        "this one reads up to version 2"
    )
    newer = sample() | {"version": 3}
    assert opened(path, newer) == (None, [f"{message}; vknorm plans without it"])
    with pytest.raises(ValueError, match="from a newer vknorm"):
        tuning.save(path, GPU, TARGET, None, {})
    assert json.loads(path.read_text()) == newer


@pytest.mark.parametrize(
    "content",
    [b"\xff\xfe\0", b"[" * 100_000, b" " * (9 << 20), b"[]", b'{"format": "another"}'],
    ids=["no text", "deep", "huge", "a list", "another format"],
)
def test_an_unreadable_file_costs_a_warning_and_only_the_cache_is_replaced(
    path, content, monkeypatch
):
    winners, (said,) = opened(path, content)
    assert winners is None
    assert said.startswith(f"{path} is ")
    with pytest.raises(ValueError, match="; remove it, or name another file"):
        tuning.save(path, GPU, TARGET, None, {})
    assert path.read_bytes() == content
    monkeypatch.setattr(tuning, "cached_path", lambda: path)
    _, (said,) = warned(tuning.save, path, GPU, TARGET, None, {ROWS: SPLIT})
    assert said.endswith("; it is replaced")
    assert opened(path)[0].table == {ROWS: SPLIT}


def test_only_a_file_that_was_asked_for_is_missed(path, monkeypatch):
    _, (said,) = opened(path)
    assert repr(str(path)) in said
    monkeypatch.delenv("VKNORM_TUNING")
    monkeypatch.setattr(tuning, "cached_path", lambda: path)
    assert opened(path) == (None, [])
    assert opened(path, sample())[0].table
    monkeypatch.setenv("VKNORM_TUNING", "off")
    assert opened(path) == (None, [])


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_an_interrupted_write_leaves_the_old_file_whole(path, monkeypatch, step):
    def interrupt(*_):
        raise KeyboardInterrupt

    tuning.save(path, GPU, TARGET, None, {ROWS: SPLIT})
    before = path.read_bytes()
    monkeypatch.setattr(os, step, interrupt)
    with raises(KeyboardInterrupt, ""):
        tuning.save(path, GPU, TARGET, None, {COLUMNS: SPLIT})
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_device_opens_with_its_winners_or_else_a_warning(path, device):
    engine = engine_of(device)
    tuning.save(path, engine.hardware, engine.first_target, None, {ROWS: SPLIT})
    with vknorm.Device() as tuned:
        assert engine_of(tuned).target.winners.table == {ROWS: SPLIT}
    path.write_bytes(path.read_bytes()[:-9])
    untuned, said = warned(vknorm.Device)
    with untuned:
        assert (engine_of(untuned).target.winners, len(said)) == (None, 1)


def image_plan(target):
    x = dense("float32", (1, 32, 32, 256))
    return prepared("group_norm", target, x=x, num_groups=32, channel_axis=-1).plan


def rows_plan(target):
    return prepared(
        "layer_norm", target, x=dense("float32", (256, 2048)), normalized_shape=2048
    ).plan


class Forcing(Winners):
    """Makes the planner take its candidate of that number, or its own choice if there is none."""

    def __init__(self, number):
        self.number, self.found = number, False

    def pick(self, problem, candidates, own):
        left = list(candidates())[self.number :]
        self.found = bool(left)
        return left[0] if left else own


def legal_plans(plan):
    number = 0
    while True:
        yield plan(replace(TARGET, winners=(forcing := Forcing(number))))
        if not forcing.found:
            return
        number += 1


ODD = None, True, -1, 0, 3, 1e5, 1e308, 10**400, math.nan, -math.inf, "", "split", [], {}, [[]]


def damaged(rng):
    stored = sample()
    if rng.random() < 0.3:
        data = bytearray(json.dumps(stored).encode())
        at = rng.randrange(len(data))
        data[at : at + rng.choice((0, 1, 1, 9, 9999))] = rng.choice(
            (b"", b"9", b"-", rng.randbytes(1))
        )
        return bytes(data)

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    node, key = rng.choice(list(places(stored)))
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(ODD)
    return stored


def test_damage_costs_at_most_a_warning_and_never_gives_an_illegal_plan(path):
    rng, legal = random.Random(0), {p: list(legal_plans(p)) for p in (rows_plan, image_plan)}
    refused, taken = 0, set()
    for _ in range(300):
        winners, said = opened(path, content := damaged(rng))
        assert len(said) <= 1, content
        refused += bool(said)
        for plan, plans in legal.items() if winners else ():
            made = plan(replace(TARGET, winners=winners))
            assert made in plans and not exceeded(made, TARGET), content
            taken.add((plan, plans.index(made)))
    assert refused > 100 and len(taken) > 8

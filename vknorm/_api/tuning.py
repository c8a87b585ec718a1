"""The file in which `vknorm tune` keeps its winners.

It is JSON, with `format` ("vknorm-tuning"), `version` (2) and `sections`. Version 1 is read too;
its sections have one more key, `shaders`, which is ignored. A section has these keys:

`for`      The device's name, driver and limits, which must all match.
`profile`  The profile that it was tuned under, or null. `vknorm export --tuning` takes the last
           section with its own profile, or else the last of all.
`entries`  Each has a `family` ("rows" or "columns"), a `kind` (operation and element size),
           `coordinates` (binary logarithms of sizes) and `winners`. Those beat the planner's
           choice, and the best comes first. Each is a `method` and its `numbers`.

The file is replaced in one step. Runs that write the same one take turns, by a hidden lock file
beside it, and that wait does not count towards their time.
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from vknorm._core.files import replacing
from vknorm._core.formats import Format, NewerFileError
from vknorm._planning.target import LIMITS, Target
from vknorm._planning.winners import ProblemClass, Traits, Winners
from vknorm._runtime.hardware import Hardware

# Version 1 differs only by a key that is no longer read, `shaders`.
FORMAT = Format("vknorm-tuning", version=2, noun="vknorm tuning file", most_bytes=8 << 20)

Section = dict[str, Any]
Table = Mapping[ProblemClass, Sequence[Traits]]


class TuningWarning(RuntimeWarning):
    """A tuning file cannot be used."""


def cached_path() -> Path:
    return platformdirs.user_cache_path("vknorm", appauthor=False) / "tuning.json"


def path_in_use() -> Path | None:
    """Return the file that devices open with, or None if tuning is off."""
    named = os.environ.get("VKNORM_TUNING")
    if not named:
        return cached_path()
    return None if named.lower() == "off" else Path(named)


def winners_for(hardware: Hardware, target: Target) -> Winners | None:
    """Return what was tuned for this device. A file that cannot be used costs only a warning."""
    path = path_in_use()
    key = _key(hardware, target)
    if path is None or (path == cached_path() and not os.path.exists(path)):
        return None
    try:
        return next((Winners(_table(s)) for s in _sections(path) if s["for"] == key), None)
    except (OSError, ValueError) as error:
        warnings.warn(f"{error}; vknorm plans without it", TuningWarning, stacklevel=1)
        return None


def winners_to_export(path: Path, profile: str) -> Winners:
    """Return the winners that were tuned last under that profile, or else under any."""
    sections = _sections(path)
    if not sections:
        raise ValueError(f"the tuning file {path} has no device's winners")
    matching = [section for section in sections if section["profile"] == profile]
    return Winners(_table((matching or sections)[-1]))


def save(
    path: Path, hardware: Hardware, target: Target, profile: str | None, table: Table
) -> Table:
    """Add `table` to what the file has for this device, and return what it had."""
    try:
        sections = _sections(path) if path.is_file() and path.stat().st_size else []
    except NewerFileError:
        raise
    except ValueError as error:
        if path != cached_path():  # it may be anything of the user's
            raise ValueError(f"{error}; remove it, or name another file") from None
        warnings.warn(f"{error}; it is replaced", TuningWarning, stacklevel=1)
        sections = []
    key = _key(hardware, target)
    kept: dict[ProblemClass, Sequence[Traits]] = {}
    for section in sections:
        if section["for"] == key:
            kept.update(_table(section))
    entries = [
        {**problem._asdict(), "winners": [traits._asdict() for traits in winners]}
        for problem, winners in {**kept, **table}.items()
    ]
    own = {"for": key, "profile": profile, "entries": entries}
    stored = [*(section for section in sections if section["for"] != key), own]
    if path == cached_path():
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(FORMAT.encode({"sections": stored}))
    return kept


def _key(hardware: Hardware, target: Target) -> dict[str, Any]:
    """Winners hold only for one driver on one device, under one set of limits."""
    key = {name: getattr(hardware, name) for name in ("name", "driver", "driver_version")}
    return key | {name: getattr(target, name) for name in ("kind", "subgroups", *LIMITS)}


def _sections(path: Path) -> list[Section]:
    return FORMAT.read(path, _checked_sections)


def _checked_sections(stored: dict[str, Any]) -> list[Section]:
    """Parse every device's section now, so that damage anywhere shows before the file is used."""
    names = "for", "profile", "entries"
    sections = [{name: section[name] for name in names} for section in stored["sections"]]
    for section in sections:
        _table(section)
    return sections


def _finite(value: Any) -> float:
    if not abs(value) < 1e6:
        raise ValueError("a number is out of range")
    return float(value)


def _table(section: Section) -> Table:
    table = {}
    for entry in section["entries"]:
        coordinates = tuple(map(_finite, entry["coordinates"]))
        table[ProblemClass(entry["family"], entry["kind"], coordinates)] = [
            Traits(each["method"], {name: _finite(n) for name, n in each["numbers"].items()})
            for each in entry["winners"]
        ]
    return table

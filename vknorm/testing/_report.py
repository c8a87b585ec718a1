"""The JSON report of a check, and what changed between two of them.

A report is one JSON object. It is written whole or not at all: a run that is stopped leaves an
earlier report as it was. Later releases may add fields within a version.

format, version
    "vknorm-check" and 1. `--baseline` refuses those that it does not know.
vknorm, shaders
    The package's version, and a fingerprint of the shader sources.
profile
    The profile's name, or null if none lowers the device's limits.
device
    `name`, `kind`, `driver`, `api_version`, `limits` and `features`, as in `vknorm.DeviceInfo`. The
    simulator's `name` is "the simulator", and its `driver` gives the subgroup sizes.
left_out
    The names of the cases that needed ml_dtypes, if that was missing.
cases
    An object for each case that ran, with these fields:

    name, passed
        A string and a boolean.
    error
        The worst error divided by its bound, or null if that is infinite or the case raised.
    digest
        A fingerprint of the results' bits, or null if the case raised.
    shaders
        The variants that it ran, in order.
    failure
        The text of the failure, or null.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import vknorm
from vknorm._api.internal import LIMITS, Target
from vknorm._core.formats import Format
from vknorm.testing._runner import Outcome
from vknorm.testing._trial import Trial

FORMAT = Format("vknorm-check", version=1, noun="report of `vknorm check`")

Report = dict[str, Any]

_NOTHING = type(None)
# The fields that a comparison reads.
_HEADER = {"vknorm": str, "shaders": str, "profile": (str, _NOTHING), "device": dict, "cases": list}
_DEVICE = {"name": str, "driver": str}
_CASE = {"name": str, "passed": bool, "error": (int, float, _NOTHING), "digest": (str, _NOTHING)}


def of_device(info: vknorm.DeviceInfo) -> dict[str, Any]:
    return {
        "name": info.name,
        "kind": info.kind,
        "driver": info.driver,
        "api_version": info.api_version,
        "limits": dict(info.limits),
        "features": sorted(info.features),
    }


def of_simulator(target: Target, subgroup_sizes: Sequence[int]) -> dict[str, Any]:
    """It has a device's fields, so that the report of either can be the baseline of the other."""
    sizes = ", ".join(map(str, subgroup_sizes))
    return {
        "name": "the simulator",
        "kind": target.kind,
        "driver": f"subgroups of {sizes}" if target.subgroups else "no subgroups",
        "api_version": "{}.{}.0".format(*target.vulkan),
        "limits": {name: getattr(target, name) for name in LIMITS},
        "features": sorted(
            {*(target.features or ()), *(["subgroups"] if target.subgroups else [])}
        ),
    }


def make_report(
    device: dict[str, Any],
    profile: str | None,
    shaders: str,
    outcomes: Sequence[Outcome],
    left_out: Sequence[Trial],
) -> Report:
    return {
        "vknorm": vknorm.__version__,
        "shaders": shaders,
        "profile": profile,
        "device": device,
        "left_out": [case.name for case in left_out],
        "cases": [
            {
                "name": outcome.case.name,
                "passed": outcome.problem is None,
                "error": round(outcome.error, 4) if math.isfinite(outcome.error) else None,
                "digest": outcome.digest,
                "shaders": outcome.shaders,
                "failure": outcome.explanation or None,
            }
            for outcome in outcomes
        ],
    }


def read_report(path: Path) -> Report:
    return FORMAT.read(path, _checked)


def _checked(report: Report) -> Report:
    _require(report, _HEADER)
    _require(report["device"], _DEVICE)
    for case in report["cases"]:
        _require(case, _CASE)
    return report


def _require(record: object, fields: dict[str, Any]) -> None:
    for name, kind in fields.items():
        if not (isinstance(record, dict) and name in record and isinstance(record[name], kind)):
            raise ValueError(f'a "{name}" is missing or of the wrong type')


def compare(old: Report, new: Report) -> Iterator[str]:
    """Yield a line for each difference, and last a line that counts them."""
    for (label, before), after in zip(_origin(old).items(), _origin(new).values(), strict=True):
        if before != after:
            yield f"{label}: {before} -> {after}"

    earlier = {case["name"]: case for case in old["cases"]}
    pairs = [(earlier[case["name"]], case) for case in new["cases"] if case["name"] in earlier]
    changes: dict[str, list[str]] = {"broken": [], "fixed": [], "changed": []}
    for before, after in pairs:
        if before["passed"] != after["passed"]:
            kind = "fixed" if after["passed"] else "broken"
        elif before["digest"] != after["digest"]:
            kind = "changed"
        else:
            continue
        changes[kind].append(f"{after['name']} (error {_error(before)} -> {_error(after)})")
    for kind, lines in changes.items():
        yield from (f"{kind}: {line}" for line in lines)

    counts = {kind: len(lines) for kind, lines in changes.items()}
    counts["the same"] = len(pairs) - sum(counts.values())
    counts["new"] = len(new["cases"]) - len(pairs)
    counts["not run"] = len(earlier) - len(pairs)
    yield "against the baseline: " + ", ".join(f"{n} {kind}" for kind, n in counts.items())


def _origin(report: Report) -> dict[str, str]:
    return {
        "device": report["device"]["name"],
        "driver": report["device"]["driver"],
        "profile": report["profile"] or "none",
        "vknorm": report["vknorm"],
        "shaders": report["shaders"],
    }


def _error(case: dict[str, Any]) -> str:
    return "inf" if case["error"] is None else f"{case['error']:.3g}"

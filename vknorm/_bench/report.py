"""The benchmark's table, and its stored form."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import vknorm
from vknorm._bench.measure import Row
from vknorm._core.formats import Format

FORMAT = Format("vknorm-bench", version=1, noun="report of `vknorm bench`")

NAME_WIDTH = 23


def header(width: int = NAME_WIDTH) -> str:
    times = f"{'time, us':>11}{'GB/s':>9}{'copy, us':>11}{'copies':>8}"
    return f"{'workload':<{width}} {'dtype':<10}{times}"


HEADER = header()


def line(row: Row, width: int = NAME_WIDTH) -> str:
    start = f"{row.workload.name:<{width}} {row.workload.dtype:<10}"
    if row.status != "ok":
        return f"{start}{row.status}: {row.reason}"
    times = (
        f"{row.microseconds:>11.1f}{row.gigabytes_per_second:>9.1f}{row.copy_microseconds:>11.1f}"
    )
    return f"{start}{times}{row.copies:>8.2f}"


def summary(rows: Sequence[Row], device: str) -> str:
    timed = [row for row in rows if row.status == "ok"]
    if not timed:
        return f"{device}: nothing was timed"
    mean = statistics.geometric_mean(row.copies for row in timed)
    worst = max(timed, key=lambda row: row.copies)
    return (
        f"{device}: {mean:.2f} copies, the geometric mean of {len(timed)} of {len(rows)} rows; "
        f"worst {worst.copies:.2f} ({worst.workload.name.strip()}, {worst.workload.dtype})"
    )


def total(rows: Sequence[Row], counts: Sequence[int]) -> str:
    """`counts` says how often a model makes each row's call."""
    timed = [(row, n) for row, n in zip(rows, counts, strict=True) if row.status == "ok"]
    calls = sum(count for _, count in timed)
    time = sum(row.microseconds * count for row, count in timed)
    noun = "call" if calls == 1 else "calls"
    return f"in all: {time:.1f} us for {calls} {noun}, without transfers"


def stored(rows: Sequence[Row], info: vknorm.DeviceInfo, profile: str | None) -> dict[str, Any]:
    """Return the content of the report, which gets `format` ("vknorm-bench") and `version` (1).

    A row has the workload's fields and a `status`. If that is "ok" it has its times, and if it is
    "skipped" or "failed" it has a `reason`.
    """
    entries = []
    for row in rows:
        entry = {**asdict(row.workload), "status": row.status}
        if row.status == "ok":
            names = "microseconds", "copy_microseconds", "copies", "gigabytes_per_second"
            entry |= {name: round(getattr(row, name), 3) for name in names}
        else:
            entry["reason"] = row.reason
        entries.append(entry)
    return {
        "vknorm": vknorm.__version__,
        "device": {"name": info.name, "kind": info.kind, "driver": info.driver},
        "profile": profile,
        "rows": entries,
    }

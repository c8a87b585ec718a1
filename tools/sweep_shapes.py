"""Look for cliffs: time shapes that are not among the standard workloads, beside a copy."""

import math
from collections.abc import Iterator

import vknorm
from vknorm._bench import report
from vknorm._bench.measure import measure
from vknorm._bench.workloads import Workload

ELEMENTS = 12 << 20


def shapes() -> Iterator[tuple[str, tuple[int, ...], str, int]]:
    """(operation, shape, layout, groups), each over 8 MiB in float16."""
    for row in (8, 9, 24, 49, 100, 255, 769, 5000, 16385, 50000, 131072, 1000003):
        yield "layer_norm", (ELEMENTS // row, row), "NCHW", 0
    for layout in ("NCHW", "NHWC"):
        for groups in (1, 8, 256, 4096):
            yield "group_norm", (1, 4096, 55, 55), layout, groups
            yield "group_norm", (64, 4096, 7, 7), layout, groups
        yield "group_norm", (1, 96, 331, 333), layout, 32
        yield "group_norm", (64, 320, 23, 23), layout, 32
        yield "group_norm", (64, 8192, 3, 3), layout, 32
        yield "instance_norm", (1, 64, 401, 401), layout, 0
        yield "instance_norm", (64, 64, 57, 57), layout, 0
        yield "instance_norm", (2, 3, 1080, 1920), layout, 0
        yield "batch_norm", (64, 1001, 13, 13), layout, 0
        yield "lrn", (1, 96, 331, 333), layout, 0
        yield "lrn", (64, 255, 27, 27), layout, 0
        # Ten times the size should take at most about ten times the time.
        yield "group_norm", (1, 128, 200, 200), layout, 32
        yield "group_norm", (1, 128, 2000, 200), layout, 32


def workloads() -> Iterator[Workload]:
    for op, shape, layout, groups in shapes():
        assert 2 * math.prod(shape) > 8 << 20
        name = f"{op} {'x'.join(map(str, shape))} {layout}" + (f" G={groups}" if groups else "")
        for dtype in ("float32", "float16"):
            yield Workload(name.ljust(40), op, shape, dtype, layout, groups)


def main() -> None:
    device, rows = vknorm.default_device(), []
    print(f"{device.info.name}\n{'':<17}{report.HEADER}")
    for workload in workloads():
        rows.append(measure(workload, device))
        print(report.line(rows[-1]), flush=True)
    print(report.summary(rows, device.info.name))


if __name__ == "__main__":
    main()

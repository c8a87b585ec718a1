"""vknorm's own times: `vknorm bench`, and NumPy to NumPy."""

from worker import Times, serve, wall_microseconds

import vknorm
from vknorm._bench.measure import measure
from vknorm._bench.workloads import Workload

DEVICE = vknorm.Device()


def times(workload: Workload) -> Times:
    arguments = workload.arguments()
    if (row := measure(workload, DEVICE, arguments)).status != "ok":
        raise SystemExit(f"{workload.name}: {row.reason}")
    function = getattr(vknorm, workload.function)
    return {
        "device": f"{DEVICE.info.name} ({DEVICE.info.driver})",
        "vknorm": row.microseconds,
        "copy": row.copy_microseconds,
        "vknorm_trip": wall_microseconds(lambda: function(**arguments, device=DEVICE)),
    }


if __name__ == "__main__":
    serve(times)

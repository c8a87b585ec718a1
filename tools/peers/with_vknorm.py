"""vknorm's own times: `vknorm bench`, the minimum profile, and NumPy to NumPy."""

from worker import Times, serve, wall_microseconds

import vknorm
from vknorm._bench.measure import measure
from vknorm._bench.workloads import Workload

DEVICE, MINIMUM = vknorm.Device(), vknorm.Device(profile="minimum")


def times(workload: Workload) -> Times:
    arguments = workload.arguments()
    row, minimum = (measure(workload, device, arguments) for device in (DEVICE, MINIMUM))
    for result in (row, minimum):
        if result.status != "ok":
            raise SystemExit(f"{workload.name}: {result.reason}")
    function = getattr(vknorm, workload.function)
    return {
        "device": f"{DEVICE.info.name} ({DEVICE.info.driver})",
        "vknorm": row.microseconds,
        "copy": row.copy_microseconds,
        "minimum": minimum.microseconds,
        "vknorm_trip": wall_microseconds(lambda: function(**arguments, device=DEVICE)),
    }


if __name__ == "__main__":
    serve(times)

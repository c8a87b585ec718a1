"""What a driver must show before it is relied on."""

from dataclasses import replace

import numpy as np

from vknorm._execution.binding import host_signature, prepare
from vknorm._execution.engine import Engine
from vknorm._ops.declaration import OPERATIONS
from vknorm._planning.target import Tuning


def subgroups_work(engine: Engine) -> bool:
    """Normalize a few rows with a known answer, with teams wider than a subgroup."""
    signs, operation = np.repeat([1, -1], 256), OPERATIONS["layer_norm"]
    x = np.array([signs + 5, 2 * signs, 3 * signs - 9], np.float32)
    target = replace(engine.target, tuning=Tuning(serial=False, method="one_pass", team=128))
    absent = [None] * (len(operation.arrays) - 1)
    call = prepare(
        operation, [host_signature(x), *absent], (512, 0, None), target, engine.max_bytes
    )
    (y,) = engine.run(engine.load(call), [x, *absent])
    return bool(np.allclose(y, signs, rtol=0, atol=1e-4))

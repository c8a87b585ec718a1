"""A dispatch waits only if it shares written memory with one that nothing has waited for."""

import numpy as np
import pytest
from runtime.rigs import opened, session_of

import vknorm


def barriers(steps):
    """How many come between the steps, each (read, written) among four rows of one buffer."""
    with opened() as device:
        rows = vknorm.asarray(np.ones((4, 1, 64)), device=device)
        queue, counts = session_of(device).stream.queue, []
        queue.barrier()
        for step in steps:
            if step is None:
                session_of(device).stream.submit()
            else:
                vknorm.layer_norm(rows[step[0]], 64, out=rows[step[1]])
                counts.append(queue.barriers)
        return counts[-1] - counts[0]


@pytest.mark.parametrize(
    ("steps", "count"),
    [
        pytest.param([(0, 1), (2, 3)], 0, id="apart"),
        pytest.param([(0, 1), (0, 2)], 0, id="read after read"),
        pytest.param([(0, 1), (1, 2)], 1, id="read after write"),
        pytest.param([(0, 1), (2, 0)], 1, id="write after read"),
        pytest.param([(0, 1), (2, 1)], 1, id="write after write"),
        pytest.param([(0, 1), (2, 2), (1, 3)], 1, id="not the latest"),
        pytest.param([(0, 1), (1, 2), (1, 0)], 1, id="already waited for"),
        pytest.param([(0, 1), None, (1, 2)], 1, id="in an earlier submission"),
    ],
)
def test_barriers(steps, count):
    assert barriers(steps) == count


def test_a_block_that_the_pool_hands_out_again_is_waited_for():
    with opened() as device:
        a, b = (vknorm.asarray(np.ones((1, 64)), device=device) for _ in range(2))
        queue = session_of(device).stream.queue
        vknorm.layer_norm(a, 64)  # dropped at once
        before = queue.barriers
        vknorm.layer_norm(b, 64)
        assert queue.barriers == before + 1

import contextlib

import pytest

from vknorm.testing import guarded, simulated


@pytest.fixture(params=["device", "guarded", "simulated"])
def anywhere(request):
    """Each of the ways in which a kernel on NumPy arrays can run."""
    with {"guarded": guarded, "simulated": simulated}.get(request.param, contextlib.nullcontext)():
        yield

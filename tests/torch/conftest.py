import numpy as np
import pytest
import torch

import vknorm


@pytest.fixture(scope="module", autouse=True)
def checked_device():
    """A device's first call checks its driver, which must not count among a test's calls."""
    vknorm.layer_norm(np.ones((1, 512)), 512)


@pytest.fixture
def fresh_compiler():
    yield
    torch.compiler.reset()

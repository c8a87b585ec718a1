"""Tensors and groups larger than lavapipe's bindings of 128 MiB."""

import numpy as np
import pytest
from support import affine, normal

import vknorm
from vknorm.testing import assert_accurate

pytestmark = pytest.mark.drivers


@pytest.fixture
def lavapipe():
    with vknorm.Device("llvmpipe") as device:
        yield device


def repeated(shape, channels_last):
    """Return (x, the same with one stretch of rows). Their statistics are equal.

    No stretch divides a binding, and each channel has its own values, so a wrong offset shows.
    """
    batch, channels, repeats, rows, width = shape
    part = normal((batch, channels, 1, rows, width)) + normal((channels, 1, 1, 1), seed=1)
    whole = batch, channels, repeats * rows, width
    x = np.empty([whole[a] for a in ((0, 2, 3, 1) if channels_last else range(4))], np.float32)
    x = x.transpose(0, 3, 1, 2) if channels_last else x
    x.reshape(shape)[...] = part
    return x, part[:, :, 0]


@pytest.mark.parametrize("channels_last", [False, True], ids=["nchw", "nhwc"])
@pytest.mark.parametrize(
    ("shape", "groups", "least_mib"),
    [((1, 128, 342, 3, 1023), 32, 512), ((1, 8, 1500, 3, 1023), 1, 140)],
    ids=["512 MiB", "one group"],
)
def test_group_norm(lavapipe, shape, groups, least_mib, channels_last):
    x, part = repeated(shape, channels_last)
    assert x.nbytes >= least_mib << 20 > lavapipe.info.limits["max_binding_bytes"]
    options = {**affine(shape[1]), "activation": "silu"}
    y = vknorm.group_norm(x, groups, **options, device=lavapipe)
    assert y.strides[1:] == x.strides[1:]
    for extreme in (np.min, np.max):
        assert_accurate(extreme(y.reshape(shape), axis=2), "group_norm", part, groups, **options)


@pytest.mark.parametrize(("shape", "size"), [((1, 1, 4096, 4), 8193), ((1, 1, 8000, 1), 16001)])
def test_the_widest_windows_stay_within_lavapipes_loop_limit(shape, size):
    x = np.ones(shape, np.float32)
    y = vknorm.local_response_norm(x, size, size**2, 1, 0, within_channel=True, device="llvmpipe")
    np.testing.assert_allclose(y, 1 / x.size, rtol=1e-5)

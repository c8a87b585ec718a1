"""What the tests of the tuner and of its file share."""

import warnings

from support import prepared

from vknorm._api.tuning import TuningWarning
from vknorm._core.view import dense


def warned(function, *args):
    """Return its result, and the text of each warning, which must be a TuningWarning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(*args)
    assert {warning.category for warning in caught} <= {TuningWarning}
    return result, [str(warning.message) for warning in caught]


def layer_norm_passes(target, shape, dtype="float32"):
    call = prepared("layer_norm", target, x=dense(dtype, shape), normalized_shape=shape[-1])
    return [dispatch.shader.name.partition(".")[0] for dispatch in call.plan.dispatches]

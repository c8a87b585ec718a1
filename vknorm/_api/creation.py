"""Making arrays on a device."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from vknorm._api.array import Array, unwrapped, wrap
from vknorm._api.device import DeviceLike, picks
from vknorm._api.operations import engine_for
from vknorm._core import arguments as check
from vknorm._core.host import check_fits, host_array, numpy_dtype, requested_dtype
from vknorm._core.view import Shape, View, dense
from vknorm._execution.calls import copy
from vknorm._execution.elementwise import clear
from vknorm._execution.engine import Engine, Resident
from vknorm._execution.preparation import check_size, own_view
from vknorm._execution.recording import recording
from vknorm._execution.transfers import allocate, upload


def asarray(
    a: ArrayLike | Array, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Array:
    """Copy `a` to a device, keeping its memory order.

    Parameters
    ----------
    a : array_like or Array
        An Array that already has the dtype and device is returned as it is.
    dtype : optional
        float32, float16, bfloat16, bool, int8, uint8, int16, uint16, int32, uint32 or int64. Host
        data must fit an integer dtype. By default that of `a`, with float32 for float64 and int64
        for uint64.
    device : Device, int or str, optional

    Examples
    --------
    >>> import vknorm
    >>> vknorm.asarray([[1, 2]], "float16").numpy()
    array([[1., 2.]], dtype=float16)
    """
    if a is None:
        raise TypeError("a must be an array; got None")
    stored = None if dtype is None else requested_dtype(dtype)
    if isinstance(a, Array):
        (own,) = unwrapped([a])
        if device is None or picks(device, own.storage.engine):
            return a if stored in (None, own.view.dtype) else wrap(copy(own, stored))
        a, stored = a.numpy(), stored or own.view.dtype
    host = host_array("a", a)
    view = own_view("a", host)
    view = view._replace(dtype=stored or view.dtype)
    check_fits("a", host, numpy_dtype(view.dtype))
    array = upload(engine_for((), device), "a", host, view)
    # Each replay of a graph starts from the frozen values.
    return wrap(copy(array) if recording() else array)


def empty(shape: int | Shape, dtype: DTypeLike = np.float32, device: DeviceLike = None) -> Array:
    """Make an Array in C order without setting its values, to serve as `out`.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.empty((2, 3)).strides
    (12, 4)
    """
    view = dense(requested_dtype(dtype), check.integers("shape", shape, least=0))
    return new_array(engine_for((), device), view)


def new_array(engine: Engine, view: View) -> Array:
    check_size("the array", view, engine.max_bytes)
    if record := recording():
        return wrap(record.stand_in(engine, view))
    return wrap(Resident(allocate(engine, view.buffer_bytes), view))


def zeros(shape: int | Shape, dtype: DTypeLike = np.float32, device: DeviceLike = None) -> Array:
    """Make an Array of zeros in C order. In a graph, each replay starts from zeros.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.zeros(2).numpy()
    array([0., 0.], dtype=float32)
    """
    array = empty(shape, dtype, device)
    clear(*unwrapped([array]))
    return array

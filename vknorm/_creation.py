"""Making arrays on a device, and bringing them back."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from vknorm import _arguments as check
from vknorm._array import Array, Placeholder, new_array
from vknorm._call import call, capturing, escaped, host_signature, picks, recorders
from vknorm._describe import COPY
from vknorm._device import Device, DeviceLike, resolve
from vknorm._errors import Error
from vknorm._host import host_array, placement, requested_dtype
from vknorm._prepare import can_lend, check_size, host_view
from vknorm._runtime.transfer import Download, Upload
from vknorm._view import Shape, View, dense


def asarray(
    a: ArrayLike | Array, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Array:
    """Copy `a` to a device, keeping its memory order.

    Parameters
    ----------
    a : array_like or Array
        An Array that already has the dtype and device is returned as it is.
    dtype : float32, float16 or bfloat16, optional
        By default that of `a` if it is one of these, else float32.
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
        if device is None or picks(device, a._device):
            return a if stored in (None, a._view.dtype) else copy(a, stored, a._view.order)
        a = a.numpy()
    array = upload("a", host_array("a", a), stored, resolve(device))
    # Each replay of a graph starts from the frozen values.
    return copy(array, stored, array._view.order) if capturing() else array


def empty(shape: int | Shape, dtype: DTypeLike = np.float32, device: DeviceLike = None) -> Array:
    """Make an Array in C order without setting its values, to serve as `out`.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.empty((2, 3)).strides
    (12, 4)
    """
    view = dense(requested_dtype(dtype), check.integers("shape", shape, least=0))
    found = resolve(device)
    engine = found._live_engine()
    check_size("the array", view, engine.max_bytes)
    if recorder := recorders.get(threading.get_ident()):
        return new_array(found, engine, Placeholder(recorder), None, view)
    with engine.session.lock, engine.session:
        loan = engine.session.pool.take(view.buffer_bytes)
    return new_array(found, engine, loan, loan.item.span, view)


def copy(array: Array, dtype: str | None, order: Shape | None) -> Array:
    """Make a dense copy on the same device."""
    result: Array = call(COPY, (array, None), (dtype or array._view.dtype, order), None)
    return result


def upload(
    name: str, host: NDArray[Any], dtype: str | None, device: Device, x: View | None = None
) -> Array:
    """Copy the argument `name` to the device, laid out to go with `x` if that is given."""
    signature, engine = host_signature(host), device._live_engine()
    view = host_view(name, signature, x)
    view = view._replace(dtype=dtype or view.dtype)
    check_size(name, view, engine.max_bytes)
    session = engine.session
    with session.lock, session:
        lend = can_lend(signature, view) and not session.unified
        transfer = Upload(session, host, placement(view), lend)
        if view.size:
            transfer.send()
        if lend:  # the caller may change its array at once
            session.stream.wait()
    return new_array(device, engine, transfer.loan, transfer.span, view)


def to_host(array: Array) -> NDArray[Any]:
    if capturing():
        raise Error("an Array cannot be read inside vknorm.capture, which only records calls")
    if array._span is None:
        raise escaped("this Array")
    view, session = array._view, array._engine.session
    if view.offset or not view.is_dense(view.order):
        array = copy(array, None, view.order)
    with session.lock, session:
        transfer = Download(session, placement(array._view), array._span)
        if view.size:
            transfer.request()
            session.stream.wait()
        return transfer.collect()

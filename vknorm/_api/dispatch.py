"""Where a NumPy function runs when it gets an Array: on the device, or on a copy on the host."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from vknorm._api.promotion import HostOnly
from vknorm._api.reading import Readable
from vknorm._core.errors import Error
from vknorm._execution.recording import recording

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Implementation(NamedTuple):
    function: Callable[..., Any]
    most_positional: int
    names: frozenset[str]


_ON_DEVICE: dict[Callable[..., Any], _Implementation] = {}


def implements(*functions: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Register the device's form of NumPy's functions, with a leading part of their parameters.

    A call with any other argument runs on the host, and so does one that raises `HostOnly`.
    """

    def register(ours: _Function) -> _Function:
        code = ours.__code__
        names = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        _ON_DEVICE.update(dict.fromkeys(functions, _Implementation(ours, code.co_argcount, names)))
        return ours

    return register


def call(
    array: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """`array` is the Array that NumPy found among the arguments, or as `like`."""
    ours = _ON_DEVICE.get(function)
    given = (array, *args) if function is np.arange else args
    if ours and len(given) <= ours.most_positional and ours.names.issuperset(kwargs):
        try:
            return ours.function(*given, **kwargs)
        except HostOnly:
            pass
    return on_host(function.__name__, function, args, kwargs)


def on_host(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Let NumPy compute on read-only copies of the Arrays."""
    if recording():
        raise Error(
            f"numpy.{name} runs on the host with these arguments, so it cannot take an Array "
            "inside vknorm.capture. If it writes to a NumPy array, make that an Array"
        )
    out = kwargs.get("out")
    written = out if isinstance(out, tuple) else (out,)
    if name.endswith(".at"):  # It would ignore the read-only flag.
        written = (args[0],)
    refusal = ValueError(
        f"numpy.{name} runs on the host with these arguments, where an Array is read-only; "
        "call it on the Array's .numpy(), and assign the result"
    )
    if any(isinstance(each, Readable) for each in written):
        raise refusal
    try:
        return function(*map(_copied, args), **{key: _copied(v) for key, v in kwargs.items()})
    except ValueError as error:
        if "read-only" in str(error):
            raise refusal from error
        raise


def _copied(value: Any) -> Any:
    if isinstance(value, Readable):
        return value._read_only_copy()  # noqa: SLF001
    if isinstance(value, list | tuple | deque):
        return (tuple if isinstance(value, tuple) else list)(map(_copied, value))
    return value

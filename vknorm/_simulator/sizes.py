"""Whether a shader's results depend on the size of subgroups."""

from collections.abc import Iterable

import numpy as np

from vknorm._core.host import is_floating
from vknorm._simulator.dispatch import Simulation
from vknorm._simulator.findings import Finding
from vknorm._simulator.values import Array, Value

# What a sum in another order may differ by: a part of the largest result, by the size of its
# floats, and a part of the largest input, since the terms may cancel.
_OF_RESULT = {2: 2.0**-6, 4: 2.0**-12, 8: 2.0**-12}
_OF_INPUT = 2.0**-18
_MOST_NAMED_SITES = 4


def _largest(arrays: Iterable[Array]) -> float:
    floats = (array for array in arrays if is_floating(array.dtype))
    return max((float(np.abs(x[np.isfinite(x)]).max(initial=0)) for x in floats), default=0.0)


def _differs(a: Array, b: Array, largest_input: float) -> Value:
    """Mark the elements that differ. Records are compared by their fields."""
    if a.dtype.names:
        fields = (_differs(a[name], b[name], largest_input) for name in a.dtype.names)
        return np.logical_or.reduce([each.reshape(len(a), -1).any(1) for each in fields])
    if not is_floating(a.dtype):
        return np.not_equal(a, b)
    slack = _OF_RESULT[a.itemsize] * _largest([a, b]) + _OF_INPUT * largest_input
    with np.errstate(all="ignore"):  # An element that nothing wrote may be a signalling NaN.
        return ~np.isclose(a.astype(np.float64), b.astype(np.float64), 0, slack, equal_nan=True)


def check_same_results(runs: Iterable[tuple[int, Simulation]]) -> None:
    """Compare runs of one call, each with its subgroup size, in the dtypes of its buffers."""
    runs = iter(runs)
    first_size, first = next(runs)
    bound = zip(first.call.shader.interface.bindings, first.call.ranges, strict=True)
    largest_input = _largest(first.call.buffers[part[0]] for binding, part in bound if binding.read)
    for size, other in runs:
        for slot, array in first.buffers.items():
            a, b = array.reshape(-1), other.buffers[slot].reshape(-1)
            if not a.size or not (differs := _differs(a, b, largest_input)).any():
                continue
            at = int(differs.argmax())
            name, store = other.writer(slot, at * a.itemsize)
            store = store or first.writer(slot, at * a.itemsize)[1]
            reached = sorted(first.progress.reached | other.progress.reached)
            sites = (site for n in reached for site in first.program.blocks[n].subgroup_sites)
            named = list({str(site): site for site in sites}.values())[:_MOST_NAMED_SITES]
            text = (
                f"the result depends on the subgroup size: {name} is {a[at]!s} with {first_size} "
                f"and {b[at]!s} with {size}. Subgroups are used at {', '.join(map(str, named))}"
            )
            raise Finding("subgroup", text, *filter(None, [store, *named]))

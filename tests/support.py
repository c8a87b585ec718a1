"""What the tests of operations, arrays and plans share.

A test that needs only a small private helper takes it from here, so that a move changes one file.
"""

import contextlib
import itertools
import math
import os
import re
import sys
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import vknorm
from vknorm._api.device import engine_of
from vknorm._api.kernel import shader_of as shader_of
from vknorm._core.view import View
from vknorm._core.view import dense as dense
from vknorm._execution.preparation import prepare_by_name
from vknorm._ops.declaration import OPERATIONS
from vknorm._planning.overrides import FORCED_PLANS, Overrides
from vknorm._planning.profiles import find_profile
from vknorm._planning.target import Target
from vknorm._runtime.session import live_objects as live_objects
from vknorm.testing import assert_accurate

# Compiling pipelines is most of the tests' time, so tables run in part unless this is set.
EXHAUSTIVE = os.environ.get("VKNORM_TEST_EXHAUSTIVE") == "1"

# Wine keeps a process's variables from the Vulkan loader, and Windows's ignores an administrator's.
hides_the_drivers = pytest.mark.posix

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DTYPES = {"float32": np.dtype("float32"), "float16": np.dtype("float16"), "bfloat16": BFLOAT16}
ACTIVATIONS = [
    "relu",
    "silu",
    "gelu",
    "gelu_tanh",
    "sigmoid",
    "tanh",
    "hardswish",
    ("leaky_relu", 0.125),
    ("clip", -0.5, 1.25),
]

_GPU = Overrides(serial=False)
PLANS = {
    **{name: {"plan": name} for name in FORCED_PLANS},
    "gpu": {"overrides": _GPU, "kind": "discrete"},
    "minimum": {"profile": "minimum", "overrides": _GPU},
    "minimum_split": {"profile": "minimum", "plan": "split"},
    "minimum_software": {"profile": "minimum", "overrides": Overrides(serial=True)},
    # As a tensor larger than a binding or a grid is split.
    "chunked": {"overrides": _GPU, "max_binding_bytes": 4096, "max_workgroups": 5},
}

SHORT_STORES = frozenset({"storageBuffer16BitAccess"})
DISCRETE = Target(
    kind="discrete",
    max_invocations=1024,
    max_workgroups=2**31 - 1,
    max_shared_bytes=48 << 10,
    max_bindings=32,
    max_binding_bytes=2**32 - 1,
    subgroups=True,
    truncates_halves=False,
    cores=132,
)
TARGETS = {
    "discrete": DISCRETE,
    "integrated": Target(max_invocations=1024, max_bindings=16, subgroups=True),
    "minimum": Target(),
    "software": Target(kind="cpu", max_invocations=256, max_bindings=16, cores=4),
}


@contextlib.contextmanager
def forcing(device, plan=None, profile=None, **limits):
    """Plan `device`'s calls by a key of FORCED_PLANS, a profile and any fields of Target."""
    engine = engine_of(device)
    before = target = engine.target
    if profile:
        target = target.capped(find_profile(profile))
    if plan:
        target = replace(target, overrides=FORCED_PLANS[plan])
    engine.retarget(replace(target, **limits))
    try:
        yield device
    finally:
        engine.retarget(before)


def on(plan, device=None, **limits):
    """Force a key of PLANS, or nothing for None, onto the default device."""
    device, forced = device or vknorm.default_device(), (PLANS[plan] if plan else {}) | limits
    if "kind" in forced and device.info.kind == "cpu":
        forced["truncates_halves"] = True  # SwiftShader still needs its float16 workaround
    return forcing(device, **forced)


def table(every=1, **columns):
    """Parametrize over the product of `columns`, or over a diagonal cut of one row in `every`.

    A dict gives its keys. If some column has `every` values or more, the cut still has each
    combination of all the other columns.
    """
    rows = itertools.product(*(enumerate(values) for values in columns.values()))
    kept = [
        [value for _, value in row]
        for row in rows
        if EXHAUSTIVE or sum(index for index, _ in row) % every == 0
    ]
    return _parametrize(list(columns), kept)


def plans_in_turn(**columns):
    """A thinner cut of `table(plan=PLANS, **columns)`, which still has each plan and each row."""
    if EXHAUSTIVE:
        return table(plan=PLANS, **columns)
    plans, rows = list(PLANS), list(itertools.product(*columns.values()))
    # Each round starts one plan later, so that a plan does not keep meeting the same dtype.
    kept = [
        (plans[(i + i // len(plans)) % len(plans)], *rows[i % len(rows)])
        for i in range(max(len(plans), len(rows)))
    ]
    return _parametrize(["plan", *columns], kept)


def _parametrize(names, rows):
    # An address would differ between the processes that share the tests.
    ids = ["-".join(re.sub(r" at 0x\w+| ", "", str(value)) for value in row) for row in rows]
    return pytest.mark.parametrize(names, rows, ids=ids)


def normal(shape, dtype="float32", mean=0.0, deviation=1.0, seed=0):
    values = np.random.default_rng(seed).standard_normal(shape) * deviation + mean
    return np.asarray(values).astype(DTYPES.get(dtype, dtype))


def affine(shape, dtype="float32"):
    return {"weight": normal(shape, dtype, 1, 0.2, seed=1), "bias": normal(shape, dtype, seed=2)}


def example(name, shape, dtype="float32", channel_axis=1):
    """The keyword arguments after x of a typical call, with parameters in `dtype`."""
    channels, axis = shape[channel_axis], {"channel_axis": channel_axis}
    values = affine(channels, dtype)
    statistics = {"mean": normal(channels, dtype, seed=3), "var": values["weight"][::-1] * 2}
    return {
        "group_norm": {"num_groups": math.gcd(channels, 2), **values, **axis},
        "instance_norm": values | axis,
        "layer_norm": {"normalized_shape": shape[-1], **affine(shape[-1], dtype)},
        "rms_norm": {"normalized_shape": shape[-1], "weight": affine(shape[-1], dtype)["weight"]},
        "batch_norm": statistics | values | axis,
        "scale_shift": {"scale": values["weight"], "shift": values["bias"], **axis},
        "local_response_norm": {"size": 3, "alpha": 0.5, **axis},
        "normalize": {"axis": channel_axis},
        "softmax": {"axis": channel_axis, "scale": 0.5},
        "log_softmax": {"mask": normal(shape[-1], dtype, seed=4)},
        "moments": {"axes": channel_axis},
    }[name]


FUSING = ("group_norm", "instance_norm", "layer_norm", "rms_norm")
# The operations whose result has x's shape.
SHAPED = (*FUSING, "batch_norm", "scale_shift", "local_response_norm", "normalize")
SOFTMAXES = ("softmax", "log_softmax")


def _as_tensor(array):
    import torch  # The plain tests run without it.

    return torch.from_numpy(array)


AS_TENSOR = pytest.param(_as_tensor, marks=pytest.mark.frameworks, id="tensor")


def repeat_line(device, request):
    """The line of a failure's text that repeats the running test."""
    form = "$env:VKNORM_DEVICE='{}';" if sys.platform == "win32" else "VKNORM_DEVICE={}"
    return f"  repeat: {form.format(device.info.index)} pytest {request.node.nodeid}"


def snapshot(value):
    return np.array(value) if isinstance(value, np.ndarray | vknorm.Array) else value


def checked(name, *args, **kwargs):
    """Call an operation, hold it to the accuracy bound, and return its result."""
    before = [snapshot(a) for a in args], {key: snapshot(a) for key, a in kwargs.items()}
    result = getattr(vknorm, name)(*args, **kwargs)
    assert_accurate(result, name, *before[0], **before[1])
    return result


def assert_same_bits(a, b):
    a, b = np.asarray(a), np.asarray(b)
    assert (a.dtype, a.shape) == (b.dtype, b.shape)
    np.testing.assert_array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))


@contextlib.contextmanager
def raises(kind, message):
    """Expect exactly that error, with that whole message."""
    with pytest.raises(kind) as caught:
        yield
    assert (type(caught.value), str(caught.value)) == (kind, message)


def prepared(name, target, **arguments):
    """Plan a call without a device. Arrays are given as Views, and options keep their defaults."""
    operation = OPERATIONS[name]
    assert all(isinstance(arguments.get(array), View | None) for array in operation.arrays)
    return prepare_by_name(operation, arguments, target, 1 << 40)


def is_direct(plan, x):
    """Whether it neither copies the view `x` nor holds a temporary of it. Parameters may be."""
    copied = sum(d.traffic for d in plan.dispatches if d.shader.name.startswith(("chain", "copy")))
    return max(copied, sum(plan.scratch)) < x.size * x.itemsize / 4

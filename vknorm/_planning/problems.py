"""The few canonical problems that every operation reduces to.

All the views of a problem have one shape, with stride 0 where they are broadcast. `roles` has a
letter for each axis:

====  ====================================================
k     kept: each index has its own statistics
g     kept, and the channel's outer part: the group
c     reduced, and per-channel values vary along it
s     reduced, and per-channel values do not vary along it
====  ====================================================
"""

from dataclasses import dataclass

from vknorm._view import View


@dataclass(frozen=True)
class Activation:
    """A name from shaders/codes.glsl, and up to two arguments."""

    name: str = "IDENTITY"
    a: float = 0.0
    b: float = 0.0


@dataclass(frozen=True)
class Normalize:
    x: View
    y: View
    roles: str
    norm: str  # STANDARD, RMS, L2 or L1
    eps: float
    activation: Activation
    weight: View | None = None
    bias: View | None = None
    pre_bias: View | None = None
    residual: View | None = None
    sum: View | None = None


@dataclass(frozen=True)
class Moments:
    x: View
    mean: View  # dense over the kept axes, in x's order; so is var
    var: View
    roles: str


@dataclass(frozen=True)
class ScaleShift:
    x: View
    y: View
    roles: str
    activation: Activation
    weight: View | None = None
    bias: View | None = None
    mean: View | None = None
    var: View | None = None
    eps: float = 0.0


@dataclass(frozen=True)
class Coefficients:
    """Views of shape (samples, groups, channels in a group)."""

    mean: View
    var: View
    weight: View | None
    bias: View | None
    scale: View
    shift: View
    eps: float


@dataclass(frozen=True)
class LocalResponse:
    x: View
    y: View
    axes: tuple[int, ...]  # that the window spans: one or two
    before: int
    after: int
    alpha: float  # for one term of the sum
    beta: float
    k: float
    activation: Activation


@dataclass(frozen=True)
class Copy:
    x: View
    y: View


Problem = Normalize | Moments | ScaleShift | Coefficients | LocalResponse | Copy

"""The arrays of one call, as views: their shapes checked against x's, and slots for results."""

from collections.abc import Mapping

from vknorm import _arguments
from vknorm._view import Shape, View, dense


def _broadcasts(shape: Shape, to: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(n in (1, m) for n, m in pairs)


class Operands:
    """`views` has the arrays that were given, by argument name, with slots below `slots`."""

    def __init__(self, views: Mapping[str, View], slots: int) -> None:
        self.views = views
        self.slots = slots
        self.results: list[View] = []

    @property
    def x(self) -> View:
        return self.views["x"]

    def new_result(self, dtype: str, shape: Shape, order: Shape | None = None) -> View:
        self.results.append(dense(dtype, shape, order, self.slots))
        self.slots += 1
        return self.results[-1]

    def out(self) -> View:
        """Where the tensor result goes: `out`, or a new array in x's memory order."""
        out, sum_out = self.output("out"), self.output("sum_out")
        if out is None:
            return self.new_result(self.x.dtype, self.x.shape, self.x.order)
        if sum_out is not None and out.size and out.overlaps(sum_out):
            raise overlapping_outputs()
        self.results.append(out)
        return out

    def output(self, name: str) -> View | None:
        view = self.views.get(name)
        if view is not None and view.shape != self.x.shape:
            raise ValueError(f"{name} must have x's shape {self.x.shape}; got {view.shape}")
        return view

    def residual(self) -> View | None:
        view = self.views.get("residual")
        if view is not None and not _broadcasts(view.shape, self.x.shape):
            raise ValueError(
                f"residual must broadcast to x's shape {self.x.shape}; got {view.shape}"
            )
        return view and view.broadcast(self.x.shape)

    def channel_axis(self, value: object, *, batched: bool = False) -> int:
        shape = self.x.shape
        if len(shape) < 2:
            raise ValueError(
                f"x must have at least 2 axes, such as (N, C, H, W); got shape {shape}"
            )
        axis = _arguments.axis("channel_axis", value, shape)
        if batched and axis == 0:
            raise ValueError(f"channel_axis cannot be axis 0, which is the batch; got {value}")
        return axis

    def layout_hint(self, axis: int, fits: Mapping[int, bool]) -> str:
        """Suggest the other common channel axis, if the call would fit that one."""
        if axis == 1 and fits[-1]:
            return " (NHWC data? pass channel_axis=-1)"
        if axis == len(self.x.shape) - 1 and fits[1]:
            return " (NCHW data? pass channel_axis=1)"
        return ""

    def per_channel(self, name: str, axis: int) -> View | None:
        """Broadcast values that vary by channel, and perhaps by sample, to x's shape."""
        view, shape = self.views.get(name), self.x.shape
        if view is None:
            return None
        batch, channels = shape[0], shape[axis]
        allowed = tuple(n if a in (0, axis) else 1 for a, n in enumerate(shape))
        if len(view.shape) >= 3 and _broadcasts(view.shape, allowed):
            return view.broadcast(shape)
        if view.shape == (channels,) or (
            axis > 0 and view.shape in ((batch, channels), (1, channels))
        ):
            sample_stride, stride = view.broadcast((batch, channels)).strides
            strides = (
                stride if a == axis else sample_stride if a == 0 else 0 for a in range(len(shape))
            )
            return view._replace(shape=shape, strides=tuple(strides))

        forms = [
            (channels,),
            *([(batch, channels)] if axis else []),
            *([allowed] if len(shape) > 2 else []),
        ]
        fits = {a: view.shape in ((shape[a],), (batch, shape[a])) for a in (1, -1)}
        hint = self.layout_hint(axis, fits)
        if axis == 0 and len(view.shape) == 2:
            hint = " (there are no per-sample values when the channel axis is 0)"
        raise ValueError(
            f"{name} must have shape {' or '.join(map(str, forms))} for x of shape {shape} with "
            f"channels on axis {axis}; got {view.shape}{hint}"
        )

    def per_element(self, name: str, normalized: Shape) -> View | None:
        """Broadcast the values of a layer or RMS norm to x's shape."""
        view, shape = self.views.get(name), self.x.shape
        if view is None:
            return None
        if view.shape == normalized or (
            len(view.shape) == len(shape) and _broadcasts(view.shape, shape)
        ):
            return view.broadcast(shape)
        hint = ""
        if len(shape) > len(view.shape) and view.shape == (shape[0], *normalized):
            spread = (shape[0],) + (1,) * (len(shape) - len(view.shape)) + normalized
            hint = f" (one set for each sample? reshape it to {spread})"
        raise ValueError(
            f"{name} must have shape {normalized}, or have {len(shape)} axes and broadcast to x's "
            f"shape {shape}; got {view.shape}{hint}"
        )


def overlapping_outputs() -> ValueError:
    return ValueError("out and sum_out must not overlap; sum_out may be x or residual instead")

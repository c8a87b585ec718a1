"""Softmax as a problem. It takes the schedules of a norm."""

import math
from dataclasses import dataclass

from vknorm._core.view import View
from vknorm._planning.broadcast import Broadcast
from vknorm._planning.builder import Builder, DoesNotFit, present
from vknorm._planning.grouping import Grouping
from vknorm._planning.reducing import plan_work
from vknorm._planning.reduction import SOFTMAX
from vknorm._planning.strided import Staging
from vknorm._planning.work import Work


@dataclass(frozen=True)
class Softmax:
    x: View
    y: View
    mask: View | None  # in x's shape
    axes: tuple[int, ...]
    norm: str  # a name from shaders/codes.glsl

    def plan(self, builder: Builder) -> None:
        order, shape = self.x.order, self.x.shape
        if builder.rearrange:
            order = tuple(sorted(order, key=self.axes.__contains__))
        roles = "".join("r" if axis in self.axes else " " for axis in order if shape[axis] > 1)
        if " " in roles.strip():  # A kept axis lies between two reduced ones.
            raise DoesNotFit
        lengths = [shape[axis] for axis in order if shape[axis] > 1]
        length = math.prod(shape[axis] for axis in self.axes)
        width = math.prod(lengths[len(roles.rstrip()) :]) if length > 1 else 1

        staging = Staging(builder, order, gaps=True)
        x = staging.readable(self.x)
        mask = Broadcast.of(builder, "mask", self.mask, order)
        tensors = present(x=x, y=staging.writable(self.y, [x], mask.operands.values()))
        batch = x.size // (length * width)
        if width == 1:
            grouping = Grouping(batch, height=1, groups=1, group_channels=1, plane=length)
        else:
            grouping = Grouping(batch, height=length, groups=width, group_channels=1, plane=1)
        plan_work(builder, Work(grouping, tensors, reduction=SOFTMAX, norm=self.norm, mask=mask))
        staging.finish()

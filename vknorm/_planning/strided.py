"""Views that the fast passes cannot use directly: gathered before them, and scattered after."""

from collections.abc import Iterable
from dataclasses import dataclass

from vknorm._core.view import Shape, View, coalesce
from vknorm._planning.builder import QUAD, Builder, is_aligned
from vknorm._planning.chains import Chain, Draft, launch
from vknorm._planning.gapped import Gapped, can_push
from vknorm._planning.plan import Range
from vknorm._planning.turn import Turn


@dataclass(frozen=True)
class Copy:
    x: View
    y: View

    def chain(self) -> Chain:
        return _sum(self.y, self.x)

    def plan(self, builder: Builder) -> None:
        combine(builder, self.y, self.x)


def combine(builder: Builder, y: View, *terms: View) -> None:
    """Write one view to y, or the sum of several in float32."""
    x = terms[0]
    if len(terms) == 1 and not x.overlaps(y):
        runs = coalesce([view.transpose(y.order) for view in (y, x)])
        is_plain = x.dtype == y.dtype and runs == [(y.size, (1, 1))]
        if is_plain and is_aligned(x) and is_aligned(y) and y.size * y.itemsize % QUAD == 0:
            source = Range(x.slot, x.offset * x.itemsize, x.size * x.itemsize)
            return builder.copy_bytes(source, y.slot, y.offset * y.itemsize)
        if turn := Turn.of(builder.target, x, y):
            return turn.copy(builder)
    launch(builder, _sum(y, *terms))


def _sum(y: View, *terms: View) -> Chain:
    draft = Draft(y.shape)
    total, *others = map(draft.load, terms)
    for other in others:
        total = draft.apply("add", draft.convert(total, "float32"), draft.convert(other, "float32"))
    draft.store(y, total)
    return draft.finish()


class Staging:
    """Gives a pass dense, aligned tensors in one order of axes, by copying the views that are not.

    With `gaps`, the passes take `Gapped` views as well, as many as they have room for.
    """

    def __init__(
        self, builder: Builder, order: Shape, gaps: bool = False, has_residual_or_sum: bool = False
    ) -> None:
        self._gaps = gaps and not builder.rearrange
        self._has_residual_or_sum = has_residual_or_sum
        self._builder = builder
        self._order = order
        self._originals: dict[int, tuple[View, View]] = {}  # of the Gapped ones
        self._scatters: list[tuple[View, View]] = []

    def is_direct(self, view: View) -> bool:
        return view.is_dense(self._order) and is_aligned(view)

    def gather(self, dtype: str, *terms: View) -> View:
        scratch = self._builder.scratch(dtype, terms[0].shape, self._order)
        combine(self._builder, scratch, *terms)
        return scratch

    def readable(self, view: View) -> View:
        return self._where_it_lies(view) or self.gather(view.dtype, view)

    def repeating(self, view: View, period: int) -> View:
        """Like `readable`, for a broadcast view that repeats after `period` elements."""
        found = self._admitted(Gapped.repeating(view, period), view)
        return found or self.gather(view.dtype, view)

    def _where_it_lies(self, view: View) -> View | None:
        if self.is_direct(view):
            return view
        return self._admitted(Gapped.of(view, self._order), view) if self._gaps else None

    def _admitted(self, gapped: Gapped | None, original: View) -> View | None:
        earlier = (each for each, _ in self._originals.values())
        if gapped is None or not can_push([*earlier, gapped], self._has_residual_or_sum):
            return None
        self._originals[id(gapped)] = gapped, original
        return gapped

    def writable(
        self, view: View, in_step: Iterable[View] = (), apart: Iterable[View] = ()
    ) -> View:
        """Return `view`, or a temporary that `finish` copies to it.

        The pass reads each element of those `in_step` just before it writes the same element, so
        they may coincide with `view`. It reads those `apart` at any time.
        """
        in_step = (self._originals.get(id(other), (other, other))[1] for other in in_step)
        clashes = [*apart, *(other for other in in_step if not view.coincides(other))]
        found = None if any(map(view.overlaps, clashes)) else self._where_it_lies(view)
        return found or self.temporary(view)

    def temporary(self, view: View) -> View:
        scratch = self._builder.scratch(view.dtype, view.shape, self._order)
        self.scatter_later(view, scratch)
        return scratch

    def scatter_later(self, view: View, source: View) -> None:
        self._scatters.append((view, source))

    def finish(self) -> None:
        for view, source in self._scatters:
            combine(self._builder, view, source)

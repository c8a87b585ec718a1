"""The private operations that `asarray`, Arrays and graphs move data with."""

from vknorm._core.view import Shape, dense
from vknorm._ops.declaration import AnyInput, AnyOutput, Operation, Result
from vknorm._planning.strided import Copy


def _copy(x: AnyInput, dtype: str, order: Shape | None) -> Result:
    return Copy(x, dense(dtype, x.shape, order)), {}


def _assign(x: AnyInput, out: AnyOutput) -> Result:
    return Copy(x, out), {}


COPY, ASSIGN = Operation(_copy, "y"), Operation(_assign)

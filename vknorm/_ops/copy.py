"""The private operations that `asarray`, Arrays and graphs move data with."""

from vknorm._core.view import Shape, dense
from vknorm._ops.declaration import Operation, Output, Result, Tensor
from vknorm._planning.strided import Copy


def _copy(x: Tensor, dtype: str, order: Shape | None) -> Result:
    return Copy(x, dense(dtype, x.shape, order)), {}


def _assign(x: Tensor, out: Output) -> Result:
    return Copy(x, out), {}


COPY, ASSIGN = Operation(_copy, "y"), Operation(_assign)

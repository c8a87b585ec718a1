"""The products of cooperative matrices that a shader makes, and those that a device has."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vknorm._shaders.declarations import Declarations
from vknorm._shaders.instructions import Instruction

WORKGROUP, SUBGROUP = 2, 3  # scopes, in SPIR-V and in Vulkan alike
# By VkComponentTypeKHR. The instruction says whether integers are signed, so their types do not.
_COMPONENTS = {
    0: "float16", 1: "float32", 2: "float64", 1000141000: "bfloat16",
    3: "int8", 4: "int16", 5: "int32", 6: "int64", 7: "int8", 8: "int16", 9: "int32", 10: "int64",
}  # fmt: skip


class MatrixProduct(NamedTuple):
    """An M x K matrix times a K x N one, plus an M x N one."""

    sizes: tuple[int, ...]  # M, N and K
    dtypes: tuple[str, ...]  # of those three, and of the result
    scope: int
    is_flexible: bool = False  # whether a device also has the multiples of these sizes
    invocations: int = 0  # that a device asks of a workgroup, under that scope

    def __str__(self) -> str:
        inputs, sums = ("/".join(dict.fromkeys(two)) for two in (self.dtypes[:2], self.dtypes[2:]))
        text = f"{'x'.join(map(str, self.sizes))} of {inputs} into {sums}"
        if self.scope == WORKGROUP:
            text += f" by {self.invocations} invocations" if self.invocations else " by a workgroup"
        return f"multiples of {text}" if self.is_flexible else text

    def serves(self, wanted: "MatrixProduct", invocations: int) -> bool:
        if (self.dtypes, self.scope) != (wanted.dtypes, wanted.scope):
            return False
        if not self.is_flexible:
            return self.sizes == wanted.sizes
        is_multiple = not any(n % step for n, step in zip(wanted.sizes, self.sizes, strict=True))
        return is_multiple and self.invocations in (0, invocations)


def offered(rows: Sequence[Sequence[int]], is_flexible: bool) -> Iterator[MatrixProduct]:
    """Read the members of Vulkan's structures, and leave out the types that no shader can use."""
    for m, n, k, *components, _, scope, invocations in rows:
        if all(each in _COMPONENTS for each in components):
            dtypes = tuple(_COMPONENTS[each] for each in components)
            asked = invocations if is_flexible else 0
            yield MatrixProduct((m, n, k), dtypes, scope, is_flexible, asked)


def products(declared: Declarations, code: Sequence[Instruction]) -> tuple[MatrixProduct, ...]:
    module = declared.module
    types = {each.id: each.type for each in (*module.declarations, *code)}
    found = []
    for each in code:
        if each.op == "OpCooperativeMatrixMulAddKHR":
            ids = (*(types[id] for id in each.operands[:3]), each.type)
            matrices = [module.definitions[id].operands for id in ids]
            (_, scope, m, k, _), (_, _, _, n, _) = matrices[:2]
            sizes = tuple(int(declared.value(id)) for id in (m, n, k))
            scalars = (declared.type(matrix[0]).scalar or "" for matrix in matrices)
            dtypes = tuple(name.removeprefix("u") for name in scalars)
            found.append(MatrixProduct(sizes, dtypes, int(declared.value(scope))))
    return tuple(dict.fromkeys(found))


def obstacles(
    wanted: Sequence[MatrixProduct],
    workgroup: Sequence[int],
    has: Sequence[MatrixProduct],
    subgroup_size: int,
) -> Iterator[str]:
    """Drivers do not check these, and may crash or compute anything."""
    for product in wanted:
        if not any(each.serves(product, math.prod(workgroup)) for each in has):
            others = ", ".join(dict.fromkeys(str(x) for x in has if x.scope == product.scope))
            yield f"it multiplies matrices of {product}, and the device has {others or 'none'}"
    if any(product.scope == SUBGROUP for product in wanted) and workgroup[0] % subgroup_size:
        yield (
            f"cooperative matrices need whole subgroups of {subgroup_size} along x, and its "
            f"workgroup has {workgroup[0]} invocations there"
        )

"""Which of a fused model's nodes are norms, or look like them."""

import re

import onnx_ir as ir

from vknorm.onnx._formulas import scalar
from vknorm.onnx._fusion import blaming_the_model
from vknorm.onnx._nodes import Node, attributes_of, key_of
from vknorm.onnx._operators import OPERATORS
from vknorm.onnx._rules import VERDICT
from vknorm.onnx._values import made_by, operands

_NAMED_LIKE_A_NORM = re.compile(r"Norm(alization)?(?![a-z])|LRN")
# What may stand between a reduction, its root and the division
_BETWEEN = ("Add", "Mul", "Max", "Clip", "Expand", "Cast", "Reshape", "Unsqueeze")


@blaming_the_model()
def norms(model: ir.Model) -> dict[str, tuple[ir.Node, Node | str]]:
    """Each norm's node by a name of its own: ready to run, or with the reason why it cannot."""
    found: dict[str, tuple[ir.Node, Node | str]] = {}
    for node in model.graph.all_nodes():
        named = _NAMED_LIKE_A_NORM.search(node.op_type)
        opset = model.opset_imports.get(node.domain, 0)
        if verdict := _runnable(node, opset) if named else _left_alone(node):
            # Two branches may use one name.
            name = f"{node.name} ({len(found)})" if node.name in found else str(node.name)
            found[name] = node, verdict
    return found


def _runnable(node: ir.Node, opset: int) -> Node | str:
    proto = ir.to_proto(node)
    if key_of(proto) not in OPERATORS:
        return f"vknorm has no {'.'.join(filter(None, key_of(proto)))}"
    try:
        return Node(proto, opset, attributes_of(proto))
    except (NotImplementedError, ValueError) as error:
        return str(error)


def _left_alone(node: ir.Node) -> str:
    """Why a root of a reduction that something is divided by is no norm; "" for other nodes."""
    if node.domain or node.op_type not in ("Sqrt", "Pow", "ReduceL2") or not node.outputs:
        return ""
    given = operands(node)
    inverse = node.op_type == "Pow" and len(given) == 2 and scalar(given[1], given[0]) == -0.5
    if not (inverse or _divides(node.outputs[0])) or not _reduces(node.outputs[0]):
        return ""
    if node.op_type == "ReduceL2":
        return "it is a written-out L2 norm, and those are not fused"
    readers = ", ".join(sorted({reader.op_type for reader in node.outputs[0].consumers()}))
    verdict: str = node.meta.get(
        VERDICT, f"its root goes through {readers} in a way that no standard norm has"
    )
    return verdict


def _divides(value: ir.Value, depth: int = 3) -> bool:
    return any(
        (reader.op_type, position) in (("Div", 1), ("Reciprocal", 0))
        or (depth and reader.op_type in _BETWEEN and _divides(reader.outputs[0], depth - 1))
        for reader, position in value.uses()
    )


def _reduces(value: ir.Value, depth: int = 6) -> bool:
    if made_by(value, "ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL2"):
        return True
    node = made_by(value, "Sqrt", "Pow", "Sub", "Div", "Relu", *_BETWEEN)
    return bool(node and depth and any(_reduces(v, depth - 1) for v in operands(node)[:2]))

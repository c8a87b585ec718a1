"""One node, checked against its operator and ready to run; and the values between nodes."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

import vknorm
from vknorm._core.host import DTYPES, host_array, stored_dtype
from vknorm.onnx._operators import GLUE, OPERATORS, Context

# The domain of the nodes that fusing makes, until the model's opset is raised to theirs
FUSED, FUSED_OPSET = "vknorm.fused", 23

FLOATS = [getattr(onnx.TensorProto, name) for name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE")]


class Value(NamedTuple):
    """`dtype` is its type in the model. That may be float64, which the device holds as float32."""

    array: vknorm.Array
    dtype: np.dtype[Any]

    def numpy(self) -> NDArray[Any]:
        return np.asarray(self.array.numpy(), self.dtype, order="C")


def to_device(name: str, data: Any, dtype: np.dtype[Any] | None, device: vknorm.Device) -> Value:
    """Make a value of that type or, without one, of its own if that is a float."""
    if not isinstance(data, vknorm.Array):
        data = host_array(name, data)
    own = stored_dtype(name, data.dtype)
    if dtype is None:
        dtype = data.dtype if data.dtype.name in (*DTYPES, "float64") else np.dtype(own)
    return Value(vknorm.asarray(data, stored_dtype(name, dtype), device), dtype)


def domain_of(proto: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def key_of(node: onnx.NodeProto) -> tuple[str, str]:
    return "" if node.domain == FUSED else domain_of(node), node.op_type


def others(nodes: Iterable[onnx.NodeProto]) -> set[tuple[str, str]]:
    """The operators among `nodes` that the backend does not have."""
    return {key_of(node) for node in nodes} - {*OPERATORS, *GLUE, ("", "Constant")}


def refuse_others(nodes: Sequence[onnx.NodeProto], note: str = "") -> None:
    if not (keys := others(nodes)):
        return
    names = ", ".join(sorted(".".join(filter(None, key)) for key in keys))
    message = f"vknorm.onnx runs only normalization operators, and not {names}"
    if all(onnx.defs.has(name, domain) for domain, name in keys):  # else the evaluator fails too
        model = "vknorm.onnx.fuse(model)" if any(n.domain == FUSED for n in nodes) else "model"
        message += (
            f"; for a whole model, use onnx.reference.ReferenceEvaluator({model}, "
            "new_ops=vknorm.onnx.new_ops())"
        )
    raise NotImplementedError(message + note)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


class Node:
    def __init__(self, proto: onnx.NodeProto, opset: int, attributes: Mapping[str, Any]) -> None:
        self.inputs, self.outputs = list(proto.input), list(proto.output)
        self.label = f"{proto.op_type} node" + (f" {proto.name!r}" if proto.name else "")
        self._operator = (OPERATORS | GLUE)[key_of(proto)]
        self._attributes = attributes
        self._context = opset, frozenset(i for i, name in enumerate(self.outputs) if name)
        # Nodes of one kind do the same with the same inputs.
        self.kind = key_of(proto), repr(attributes), self._context
        self._check_version(proto.op_type, opset, domain_of(proto))
        self._check_signature()
        if attributes.get("to", FLOATS[0]) not in FLOATS:
            raise NotImplementedError(f"{self.label}: vknorm.onnx casts only to floats")

    def _check_version(self, name: str, opset: int, domain: str) -> None:
        try:
            since = onnx.defs.get_schema(name, opset, domain).since_version
        except onnx.defs.SchemaError:  # onnxruntime's own, or one that it had before ONNX did
            return
        if since > self._operator.newest:
            raise NotImplementedError(
                f"{name} changed in opset {since}, and vknorm.onnx knows it only as of opset "
                f"{self._operator.newest}"
            )

    def _check_signature(self) -> None:
        _, *parameters = inspect.signature(self._operator.run).parameters.values()
        inputs = [p for p in parameters if p.kind != p.KEYWORD_ONLY]
        attributes = {p.name: p for p in parameters if p.kind == p.KEYWORD_ONLY}
        for kind, names, most in (
            ("inputs", self.inputs, len(inputs)),
            ("outputs", self.outputs, len(self._operator.types)),
        ):
            if len(names) > most:
                raise ValueError(f"{self.label} has {len(names)} {kind}; the most is {most}")
        for position, parameter in enumerate(inputs):
            if parameter.default is parameter.empty and not any(self.inputs[position:][:1]):
                raise ValueError(f"{self.label} lacks input {position} ({parameter.name})")
        for name in self._attributes:
            if name not in attributes:
                raise ValueError(f"{self.label} has the unknown attribute {name!r}")
        for name, parameter in attributes.items():
            if parameter.default is parameter.empty and name not in self._attributes:
                raise ValueError(f"{self.label} lacks the attribute {name!r}")

    def run(self, inputs: Sequence[Value | None], ops: Any = vknorm) -> dict[str, Value]:
        """Queue the node's work, and return the outputs that it names."""
        arrays = (value and value.array for value in inputs)
        try:
            results = self._operator.run(Context(*self._context, ops), *arrays, **self._attributes)
        except ValueError as error:
            raise ValueError(f"{self.label}: {error}") from None
        outputs = {}
        for name, array, source in zip(self.outputs, results, self._operator.types, strict=False):
            if name and array is not None:
                like = None if source is None else inputs[source]
                code = self._attributes.get("to") or self._attributes.get("stash_type", 1)
                dtype = like.dtype if like else onnx.helper.tensor_dtype_to_np_dtype(code)
                outputs[name] = to_device(name, array, dtype, array.device)
        return outputs

"""Finding a whole model's norms. This needs onnxscript, which is imported only when it is used."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

if TYPE_CHECKING:
    import onnx_ir as ir

Model = onnx.ModelProto | str | os.PathLike[str]


@dataclass(frozen=True)
class Report:
    """A model's norms, by the names of their nodes. Printing it gives a line to each.

    Attributes
    ----------
    swapped : dict of str to str
        The operator of each norm that runs on Vulkan.
    skipped : dict of str to str
        For each other norm, why it does not.
    """

    swapped: dict[str, str]
    skipped: dict[str, str]

    def __str__(self) -> str:
        lines = [f"{len(self.swapped)} swapped, {len(self.skipped)} skipped"]
        for verb, entries in ("swapped", self.swapped), ("skipped", self.skipped):
            lines += [f"{verb} {name}: {text}" for name, text in entries.items()]
        return "\n".join(lines)


def opened(model: Model, portable: bool = False) -> "ir.Model":
    """Fuse a model or a file, whose external data is read only where it is needed.

    Unless the result must be `portable` to other runtimes, every norm that vknorm runs is fused.
    """
    if not find_spec("onnxscript"):
        raise ModuleNotFoundError(
            "finding a model's norms needs the onnxscript package: pip install onnxscript",
            name="onnxscript",
        )
    from vknorm.onnx._fusion import fused

    if isinstance(model, onnx.ModelProto):
        return fused(model, "", portable)
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model must be an onnx.ModelProto or a path; got {type(model).__name__}")
    path = Path(model)
    try:
        proto = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError:
        proto = onnx.ModelProto()
    if not (proto.ir_version and proto.graph.output):
        raise ValueError(f"{path} is not an ONNX model")
    return fused(proto, path.absolute().parent, portable)


def fuse(model: Model) -> onnx.ModelProto:
    """Return a copy of a model in which the written-out norms are standard nodes.

    A norm stays as it is where onnxruntime would run the standard node worse, as it does every
    group norm. The opset is raised only as far as the new nodes need: to 17 for layer norm and 23
    for RMS norm. Local functions are inlined.

    Parameters
    ----------
    model : onnx.ModelProto or path
        A file's external data is loaded into the copy.

    Raises
    ------
    ValueError
        If the file is no model, or ONNX's converter cannot raise the opset.

    Notes
    -----
    It finds ``(x - mean) / sqrt(var + eps)``, also with the statistics folded into the weights, and
    ``x / sqrt(mean(x**2) + eps)``, in subgraphs too. The root may divide, or multiply as its
    inverse. Weights, ``1 + weight`` and casts to float32 and back go into the node where it can
    take them. A norm over other axes than the last gets a Transpose on each side. An inner value
    that something else reads keeps its nodes. Lengths are inferred from the model's inputs, since
    its value_info may be stale. A model with sparse initializers is refused.

    `report` lists these as skipped: epsilon outside the root, an unbiased or clamped variance,
    ``mean(x**2) - mean**2``, a written-out L2 norm, and float64.

    `report`, the backend and ``vknorm check`` also take these, which `fuse` leaves as they are
    because of what the CPU provider of onnxruntime 1.32 does with the standard node:

    - a group norm, written as a norm between two Reshapes: it has no kernel for that, and computes
      a variance that cancels badly;
    - a norm over a length that is unknown, which is slower, and fails if that turns out to be 1;
    - a norm over fewer than 32 elements, in 16 bits or not along the last axis, which is slower;
    - an RMS norm in bfloat16, for which it has no kernel.

    Examples
    --------
    >>> import onnx.parser, vknorm.onnx
    >>> model = onnx.parser.parse_model('''
    ...     <ir_version: 8, opset_import: ["" : 14]>
    ...     rms (float[N, 4] x, float[4] w) => (float[N, 4] y) <float eps = {1e-6}> {
    ...         squares = Mul(x, x)  mean = ReduceMean<axes = [-1]>(squares)
    ...         sum = Add(mean, eps)  root = Sqrt(sum)  unit = Div(x, root)  y = Mul(unit, w) }''')
    >>> [node.op_type for node in vknorm.onnx.fuse(model).graph.node]
    ['RMSNormalization']
    """
    found = opened(model, portable=True)
    from vknorm.onnx._fusion import serialized, standard

    proto = serialized(standard(found))
    if not isinstance(model, onnx.ModelProto):
        try:
            onnx.load_external_data_for_model(proto, str(Path(model).parent))
        except onnx.checker.ValidationError as error:
            raise ValueError(f"{model}: {error}") from None
    return proto


def report(model: Model) -> Report:
    """List the norms that vknorm can run on Vulkan, and why it cannot run the others.

    They are the ones that ``vknorm check --model`` runs. This needs no device, and no sizes for
    free dimensions: a norm counts if it runs at some sizes.

    Parameters
    ----------
    model : onnx.ModelProto or path

    Examples
    --------
    >>> import onnx.parser, vknorm.onnx
    >>> model = onnx.parser.parse_model('''
    ...     <ir_version: 10, opset_import: ["" : 22]>
    ...     unit (float[2] x) => (float[2] y) { y = LpNormalization(x) }''')
    >>> print(vknorm.onnx.report(model))
    1 swapped, 0 skipped
    swapped y: LpNormalization
    """
    found, result = opened(model), Report({}, {})
    from vknorm.onnx._judging import judged
    from vknorm.onnx._sizes import set_sizes

    set_sizes(found, {})
    for name, (node, runnable) in judged(found).items():
        if isinstance(runnable, str):
            result.skipped[name] = runnable
        else:
            result.swapped[name] = node.op_type
    return result

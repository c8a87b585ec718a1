"""What `run` and `export` share: a parser for each operation, derived from its signature."""

import argparse
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vknorm._api.internal import OPERATIONS, Operation

# For arguments whose name and default do not say enough.
_HINTS = {
    "activation": "relu, silu, gelu, gelu_tanh, sigmoid, tanh, hardswish, leaky_relu,SLOPE or "
    "clip,LOW,HIGH",
    "axes": "such as 2,3, or none for all",
    "channel_axis": "1 for NCHW, -1 for NHWC, or 1,-1 for packed channels, as in NC4HW4",
    "gate": "the result is multiplied by its activation; broadcasts to x",
    "mask": "added to x * scale or, if boolean, keeps what is true; broadcasts to x",
    "keepdims": "keep the reduced axes, with length 1",
    "normalized_shape": "the lengths of the trailing axes, such as 768 or 16,16",
    "num_groups": "divides the number of channels",
    "out": "x's",
    "p": "1 or 2",
    "pre_bias": "added to x before normalizing; shaped like weight",
    "residual": "added to x before normalizing; broadcasts to x",
    "size": "the length of the window",
    "sum_out": "the residual's, else x's",
    "window": "torch or onnx; they differ for even sizes",
    "within_channel": "sum over a spatial square instead",
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def sum_dtype(asked: str | None, dtypes: Mapping[str, str]) -> str:
    """The sum is the next layer's residual, so by default it has the residual's dtype."""
    return asked or dtypes.get("residual", dtypes["x"])


def operation_parsers(
    subparsers: Any, command: str, summary: str, examples: Sequence[str]
) -> Iterator[tuple[Operation, argparse.ArgumentParser]]:
    """Add a command with a subcommand for each operation. An example begins with its operation."""

    def epilog(start: str) -> str:
        lines = [f"  vknorm {command} {line}" for line in examples if line.startswith(start)]
        return "\n".join(["examples:", *lines]) if lines else ""

    parser = subparsers.add_parser(
        command,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"{epilog('')}\n\n`vknorm {command} OPERATION --help` lists an operation's flags.",
    )
    operations = parser.add_subparsers(dest="operation", required=True, metavar="OPERATION")
    for name, operation in sorted(OPERATIONS.items()):
        about = (operation.describe.__doc__ or "").partition("\n")[0].replace("`", "")
        own = operations.add_parser(name, help=about, description=about, epilog=epilog(f"{name} "))
        yield operation, own


def add_arguments(
    parser: argparse.ArgumentParser,
    operation: Operation,
    dtypes: Sequence[str],
    title: str,
    **array: Any,
) -> None:
    """Add a flag for each option, and for each input but the first. `array` describes those."""
    arrays, options = parser.add_argument_group(title), parser.add_argument_group("arguments")
    for name in operation.reads[1:]:
        required = name in operation.required
        arrays.add_argument(flag(name), required=required, help=_HINTS.get(name), **array)
    for name in operation.options:
        default, hint = operation.parameters[name].default, _HINTS.get(name, "")
        if default is False:
            options.add_argument(flag(name), action="store_true", help=hint)
        elif default is inspect.Parameter.empty:
            options.add_argument(flag(name), type=literal, required=True, help=hint)
        else:
            hint = f"{hint} (default: {str(default).lower()})".strip()
            options.add_argument(flag(name), type=literal, default=default, help=hint)
    for name in reversed(operation.writes):
        add_dtype(parser, f"{name}_dtype", dtypes, f"default: {_HINTS[name]}")


def add_dtype(parser: Any, name: str, dtypes: Sequence[str], hint: str, **more: Any) -> None:
    parser.add_argument(flag(name), type=str.lower, choices=dtypes, help=hint, **more)


def literal(text: str) -> Any:
    """Read `2`, `1e-5`, `silu`, `none` or `clip,0,6`. The operation itself checks the value."""
    if "," in text:
        return tuple(map(literal, text.strip("()[]").removesuffix(",").split(",")))
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return None if text.lower() == "none" else text

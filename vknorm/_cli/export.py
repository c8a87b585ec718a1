"""`vknorm export`: the SPIR-V and the plan of one call, for an engine without Python."""

import argparse
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import vknorm
from vknorm._api.internal import (
    FORMS,
    OPERATIONS,
    PROFILES,
    Operation,
    bundle_of,
    target_for,
    tuning,
    write_export,
)
from vknorm._cli import flags
from vknorm._core.host import DTYPES
from vknorm._core.view import MAX_ELEMENTS, View, dense

_EXAMPLES = (
    "group_norm -o exported --shape 1,128,256,256 --dtype float16 --num-groups 32 --weight 128",
    "instance_norm -o exported --shape 1,64,64,32 --channel-axis -1 --in-place",
    "layer_norm -o exported --shape 197,768 --normalized-shape 768 --weight 768 --bias 768",
    "rms_norm -o exported --shape 1,2048 --normalized-shape 2048 --residual 1,2048 --sum-in-place",
    "rms_norm -o exported --shape 1,T,576 --dim T=1:4096 --normalized-shape 576 --format c",
    "normalize -o exported --shape 16,384",
    "local_response_norm -o exported --shape 1,96,55,55 --size 5",
    "softmax -o exported --shape 1,12,77,77 --scale 0.125 --mask 1,1,1,77 --mask-dtype bool",
    "log_softmax -o exported --shape 1,50257",
    "moments -o exported --shape 1,64,56,56 --axes 2,3",
    "batch_norm -o exported --shape 1,64,56,56 --mean 64 --var 64 --activation relu",
    "coefficients -o exported --shape 1,32 --var 1,32 --weight 128",
    "scale_shift -o exported --shape 1,64,56,56 --dtype float16 --scale 64 --scale-dtype float32",
)
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"


def add_parser(subparsers: Any) -> None:
    summary = "write the SPIR-V and a plan for a native engine; needs no device"
    for operation, parser in flags.operation_parsers(subparsers, "export", summary, _EXAMPLES):
        lead, *others = operation.reads
        parser.add_argument(
            "-o",
            "--output",
            type=Path,
            required=True,
            metavar="DIR",
            help="a folder; an earlier export in it is replaced, and other files stay",
        )
        parser.add_argument(
            "--shape", type=_shape, required=True, help=f"of {lead} in C order, such as 1,64,56,56"
        )
        flags.add_dtype(parser, "dtype", DTYPES, "default: float32", default="float32")
        parser.add_argument(
            "--profile",
            type=str.lower,
            choices=list(PROFILES),
            default="minimum",
            help="the limits to plan for (default: minimum, which every Vulkan device meets)",
        )
        parser.add_argument(
            "--dim",
            type=_dimension,
            action="append",
            default=[],
            metavar="NAME=MIN:MAX[:STEP]",
            help="a length that the engine gives at run time. Shapes, --normalized-shape and "
            "--num-groups may name it. The ranges may have 2**26 combinations of sizes. For a "
            "range of packed channels, give weights the rank of x, as in 1,C,1,1,4",
        )
        parser.add_argument(
            "--format",
            type=str.lower,
            choices=FORMS,
            default="json",
            help="json for plan.json and its modules (the default), or c for plan.h",
        )
        parser.add_argument(
            "--tuning", type=Path, metavar="FILE", help="plan with what `vknorm tune` found"
        )
        if "out" in operation.arrays:
            parser.add_argument("--in-place", action="store_true", help="write the result over x")
        if "sum_out" in operation.arrays:
            sums = parser.add_mutually_exclusive_group()
            sums.add_argument(
                "--sum-out", action="store_true", help="also write x + residual + pre_bias"
            )
            sums.add_argument(
                "--sum-in-place", action="store_true", help="write that sum over the residual"
            )
        title = "further inputs, each by its shape"
        flags.add_arguments(parser, operation, DTYPES, title, type=_shape, metavar="SHAPE")
        for name in others:
            dtypes = (*DTYPES, "bool") if name in operation.masks else DTYPES
            flags.add_dtype(parser, f"{name}_dtype", dtypes, "default: --dtype", metavar="DTYPE")


def _shape(text: str) -> tuple[int | str, ...]:
    value = flags.literal(text)
    shape = value if isinstance(value, tuple) else (value,)
    if not all(n > 0 if isinstance(n, int) else _is_name(n) for n in shape):
        raise argparse.ArgumentTypeError(
            f"must be lengths of at least 1, separated by commas; got {text!r}"
        )
    return shape


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(_NAME, value))


def _dimension(text: str) -> tuple[str, range]:
    if match := re.fullmatch(
        rf"({_NAME})=([0-9]{{1,10}}):([0-9]{{1,10}})(?::([0-9]{{1,10}}))?", text
    ):
        if not _is_name(flags.literal(match[1])):
            raise argparse.ArgumentTypeError(f"{match[1]} is a value; choose another name")
        least, most, step = (int(number or 1) for number in match.groups()[1:])
        if 1 <= least <= most <= MAX_ELEMENTS and step:
            return match[1], range(least, most + 1, step)
    raise argparse.ArgumentTypeError(
        f"must be NAME=MIN:MAX or NAME=MIN:MAX:STEP, with 1 <= MIN <= MAX < 2**31 and STEP >= 1; "
        f"got {text!r}"
    )


def run(args: argparse.Namespace) -> int:
    operation = OPERATIONS[args.operation]
    given = vars(args)
    options = {name: given[name] for name in operation.options}
    shapes = {name: given[name] for name in ("shape", *operation.reads[1:]) if given[name]}
    lengths = {n: options[n] for n in ("normalized_shape", "num_groups") if n in options}
    symbols = _symbols(args.dim, (shapes | lengths).values())

    def arguments(sizes: Mapping[str, Any]) -> dict[str, Any]:
        def filled(value: Any) -> Any:
            return (
                tuple(map(filled, value)) if isinstance(value, tuple) else sizes.get(value, value)
            )

        known = {name: filled(value) for name, value in (shapes | lengths).items()}
        return options | known | _views(operation, given | known)

    winners = tuning.winners_to_export(args.tuning, args.profile) if args.tuning else None
    bundle = bundle_of(operation, arguments, symbols, target_for(args.profile, winners))
    about = {
        "generator": f"vknorm {vknorm.__version__}",
        "operation": operation.name,
        "arguments": ", ".join(f"{name}={value!r}" for name, value in options.items()),
        "profile": args.profile,
    }
    write_export(args.output, bundle, args.format, about)
    return 0


def _symbols(dims: list[tuple[str, range]], shapes: Iterable[Any]) -> dict[str, range]:
    """Check that --dim gives a range for exactly the names in the shapes, or in single lengths."""
    symbols = dict(dims)
    if len(symbols) < len(dims):
        raise ValueError("--dim must give each name once")
    tuples = (shape if isinstance(shape, tuple) else (shape,) for shape in shapes)
    named = {length for lengths in tuples for length in lengths if _is_name(length)}
    if unmatched := named ^ symbols.keys():
        name = min(unmatched)
        if name in named:
            raise ValueError(
                f"a shape has the length {name}; give its range, as in --dim {name}=1:64"
            )
        raise ValueError(f"--dim names {name}, which no shape has")
    return symbols


def _views(operation: Operation, given: dict[str, Any]) -> dict[str, View]:
    lead, *others = operation.reads
    views = {lead: dense(given["dtype"], given["shape"])}
    for name in (*others, "sum_out"):
        dtype = given.get(f"{name}_dtype")
        if dtype and not given[name]:
            raise ValueError(f"{flags.flag(name)}-dtype needs {flags.flag(name)}")
        if name in others and given[name]:
            views[name] = dense(dtype or given["dtype"], given[name])

    def over(name: str) -> View:
        return views[name]._replace(slot=operation.arrays.index(name))

    if given.get("in_place"):
        if given["out_dtype"] not in (None, given["dtype"]):
            raise ValueError(f"--in-place keeps x's dtype; got --out-dtype {given['out_dtype']}")
        views["out"] = over("x")
    elif given.get("out_dtype"):
        views["out"] = dense(given["out_dtype"], given["shape"])
    if given.get("sum_in_place"):
        if given["residual"] != given["shape"]:
            raise ValueError(f"--sum-in-place needs a --residual of x's shape {given['shape']}")
        views["sum_out"] = over("residual")
    elif given.get("sum_out"):
        dtypes = {name: view.dtype for name, view in views.items()}
        views["sum_out"] = dense(flags.sum_dtype(given["sum_out_dtype"], dtypes), given["shape"])
    return views

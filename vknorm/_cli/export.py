"""`vknorm export`: the SPIR-V and the plan of one call, for an engine without Python."""

import argparse
from pathlib import Path
from typing import Any

from vknorm._api.internal import OPERATIONS, PROFILES, Operation, tuning
from vknorm._cli import flags
from vknorm._cli.plan_files import export_call, write_export
from vknorm._core.host import DTYPES
from vknorm._core.view import Shape, View, dense

_EXAMPLES = (
    "group_norm -o exported --shape 1,128,256,256 --dtype float16 --num-groups 32 --weight 128",
    "instance_norm -o exported --shape 1,64,64,32 --channel-axis -1 --in-place",
    "layer_norm -o exported --shape 197,768 --normalized-shape 768 --weight 768 --bias 768",
    "rms_norm -o exported --shape 1,2048 --normalized-shape 2048 --residual 1,2048 --sum-in-place",
    "normalize -o exported --shape 16,384",
    "local_response_norm -o exported --shape 1,96,55,55 --size 5",
    "softmax -o exported --shape 1,12,77,77 --scale 0.125 --mask 1,1,1,77 --mask-dtype bool",
    "log_softmax -o exported --shape 1,50257",
    "moments -o exported --shape 1,64,56,56 --axes 2,3",
    "batch_norm -o exported --shape 1,64,56,56 --mean 64 --var 64 --activation relu",
    "coefficients -o exported --shape 1,32 --var 1,32 --weight 128",
    "scale_shift -o exported --shape 1,64,56,56 --dtype float16 --scale 64 --scale-dtype float32",
)


def add_parser(subparsers: Any) -> None:
    summary = "write the SPIR-V and a JSON plan for a native engine; needs no device"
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


def _shape(text: str) -> Shape:
    value = flags.literal(text)
    shape = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(n, int) and n > 0 for n in shape):
        raise argparse.ArgumentTypeError(
            f"must be lengths of at least 1, separated by commas; got {text!r}"
        )
    return shape


def run(args: argparse.Namespace) -> int:
    operation = OPERATIONS[args.operation]
    options = {name: getattr(args, name) for name in operation.options}
    views = _views(operation, vars(args))
    winners = args.tuning and tuning.winners_to_export(args.tuning, args.profile)
    plan, modules = export_call(operation, views, options, args.profile, winners)
    write_export(args.output, plan, modules)
    return 0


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

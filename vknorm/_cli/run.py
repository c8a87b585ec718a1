"""`vknorm run`: one operation, from .npy files to .npy files."""

import argparse
import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np

import vknorm
from vknorm._api.internal import OPERATIONS
from vknorm._cli import flags, npy
from vknorm._core.files import replacing
from vknorm._core.host import stored_dtype

_DTYPES = ("float32", "float16")  # .npy has no name for bfloat16

_EXAMPLES = (
    "group_norm x.npy -o y.npy --num-groups 32 --weight w.npy --bias b.npy --activation silu",
    "instance_norm x.npy -o y.npy --channel-axis -1",
    "layer_norm x.npy -o y.npy --normalized-shape 8,8 --activation clip,0,6",
    "rms_norm x.npy -o y.npy --normalized-shape 8 --residual r.npy --sum-out r.npy",
    "normalize x.npy -o y.npy --p 1 --axis -1",
    "local_response_norm x.npy -o y.npy --size 5 --k 2",
    "softmax x.npy -o y.npy --scale 0.125",
    "log_softmax x.npy -o y.npy --axis 1",
    "moments x.npy -o mean.npy var.npy --axes 0,2,3",
    "batch_norm x.npy -o y.npy --mean mean.npy --var var.npy",
    "coefficients mean.npy -o scale.npy shift.npy --var var.npy --weight w.npy",
    "scale_shift x.npy -o y.npy --scale scale.npy --shift shift.npy --out-dtype float16",
)


def add_parser(subparsers: Any) -> None:
    summary = "run one operation on .npy files"
    for operation, parser in flags.operation_parsers(subparsers, "run", summary, _EXAMPLES):
        lead, results = operation.arrays[0], operation.results
        parser.add_argument(lead, type=Path, metavar=f"{lead.upper()}.npy")
        parser.add_argument(
            "-o",
            "--output",
            type=Path,
            required=True,
            nargs=len(results),
            metavar=tuple(f"{name.upper()}.npy" for name in results),
            help="written whole or not at all; may be an input. A pipe is written directly",
        )
        if "sum_out" in operation.arrays:
            parser.add_argument(
                "--sum-out", type=Path, metavar="FILE", help="also write x + residual + pre_bias"
            )
        flags.add_arguments(parser, operation, _DTYPES, ".npy inputs", type=Path, metavar="FILE")
        parser.add_argument("--device", help="an index, a kind or part of a name")
        parser.add_argument("--profile", help="hold the device to a profile, such as minimum")


def run(args: argparse.Namespace) -> int:
    operation = OPERATIONS[args.operation]
    given = vars(args)
    sum_path: Path | None = given.get("sum_out")
    paths: list[Path] = list(args.output)
    if sum_path:
        paths.append(sum_path)
    _check_outputs(paths)
    if given.get("sum_out_dtype") and not sum_path:
        raise ValueError("--sum-out-dtype needs --sum-out")

    arrays = {name: npy.load(given[name]) for name in operation.reads if given[name]}
    dtypes = {name: stored_dtype(name, array.dtype) for name, array in arrays.items()}
    if given.get("out_dtype"):
        arrays["out"] = np.empty_like(arrays["x"], args.out_dtype)
    if sum_path:
        arrays["sum_out"] = np.empty_like(arrays["x"], flags.sum_dtype(args.sum_out_dtype, dtypes))
    options = {name: given[name] for name in operation.options}

    # No output takes its place before all are written.
    with contextlib.ExitStack() as drafts:
        files = [drafts.enter_context(replacing(path)) for path in paths]
        with vknorm.Device(args.device, profile=args.profile) as device:
            result = getattr(vknorm, operation.name)(**arrays, **options, device=device)
        results = list(result) if isinstance(result, tuple) else [result]
        if sum_path:
            results.append(arrays["sum_out"])
        for path, file, array in zip(paths, files, results, strict=True):
            npy.save(path, file, array)
    return 0


def _check_outputs(paths: list[Path]) -> None:
    places = [os.path.realpath(path) for path in paths]
    for path, place in zip(paths, places, strict=True):
        if place != os.devnull and places.count(place) > 1:
            raise ValueError(f"each output needs a file of its own; got {path} twice")

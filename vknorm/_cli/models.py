"""`--model` and `--dim`, by which `check` and `bench` take their cases from an ONNX model."""

import argparse
import logging
import shlex
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from vknorm import Device
from vknorm.testing._tensors import Tensor
from vknorm.testing._trial import Trial

# The kind of values for each argument, where that is not plain noise
_VALUES = {"x": "ramp", "weight": "near_one", "var": "near_one"}
_ABOUT = """\
Each distinct norm runs on seeded data and weights; the model itself never runs.
A total counts each node once, also in a branch or a loop. Softmax is not counted.
A filter matches the names of calls and of nodes. --json adds the field `model`."""


@dataclass(frozen=True)
class Model:
    """`cases` has each distinct call, with the names of the norms that make it."""

    path: Path
    sizes: dict[str, int]
    cases: dict[Trial, list[str]]
    skipped: dict[str, str]

    @property
    def flags(self) -> str:
        dims = (word for item in self.sizes.items() for word in ("--dim", "{}={}".format(*item)))
        return shlex.join(["--model", str(self.path), *dims])

    def matching(self, filters: list[str]) -> list[Trial]:
        """A filter is a case's whole name, or part of it or of the name of one of its norms."""
        kept: set[Trial] = set()
        for text in filters:
            found = [case for case in self.cases if case.name == text] or [
                case
                for case, norms in self.cases.items()
                if any(fnmatchcase(n.lower(), f"*{text.lower()}*") for n in (case.name, *norms))
            ]
            if not found:
                names = ", ".join(case.name for case in self.cases)
                raise ValueError(f"no norm of {self.path} matches {text!r}; its cases are {names}")
            kept.update(found)
        return [case for case in self.cases if case in kept or not filters]

    def stored(self) -> dict[str, Any]:
        norms = {case.name: names for case, names in self.cases.items()}
        return {"file": str(self.path), "dims": self.sizes, "norms": norms, "skipped": self.skipped}

    def __str__(self) -> str:
        count = len({name for names in self.cases.values() for name in names})
        lines = [f"{self.path}: {count} of {count + len(self.skipped)} norms run on Vulkan"]
        lines += [f"  {len(names)} x {case.name}" for case, names in self.cases.items()]
        lines += [f"  skipped {name}: {reason}" for name, reason in self.skipped.items()]
        return "\n".join(lines)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the norms of your own model", _ABOUT)
    group.add_argument("--model", type=Path, metavar="FILE", help="an ONNX model")
    group.add_argument(
        "--dim",
        action="append",
        type=_size,
        metavar="NAME=SIZE",
        help="the size of a free dimension, such as batch_size=1; give one for each. "
        "One that has no name is INPUT:AXIS, such as x:0",
    )


def _size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.isdecimal() and 0 < int(size) < 2**31):
        raise argparse.ArgumentTypeError(f"must be NAME=SIZE, such as batch_size=1; got {text}")
    return name, int(size)


def read(args: argparse.Namespace, device: Device) -> Model | None:
    if args.model is None:
        if args.dim:
            raise ValueError("--dim goes with --model")
        return None
    sizes = dict(args.dim or ())
    for name, size in args.dim or ():
        if sizes[name] != size:
            raise ValueError(f"--dim gives {name} two sizes: {size} and {sizes[name]}")
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # it logs tracebacks for a damaged model
    try:
        from vknorm.onnx._calls import Operand, calls_of

        calls, skipped = calls_of(args.model, sizes, device)
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from None
    if not calls and not skipped:
        raise ValueError(f"{args.model} has no norm")
    if not calls:
        name, reason = next(iter(skipped.items()))
        raise ValueError(f"{args.model} has no norm that can run; {name}: {reason}")

    cases = {}
    seen = Counter[str]()
    for (operation, arguments), norms in calls.items():
        recipe = {
            name: Tensor(*a, _VALUES.get(name, "normal")) if isinstance(a, Operand) else a
            for name, a in arguments
        }
        name = f"{operation}-{recipe['x'].dtype}-{'x'.join(map(str, recipe['x'].shape))}"
        seen[name] += 1
        if seen[name] > 1:
            name += f"-{seen[name]}"
        cases[Trial(name, operation, recipe, "default", quick=True)] = norms
    return Model(args.model, sizes, cases, skipped)

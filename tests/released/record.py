"""Write down what a release promises. In tests/, `python -m released.record` makes its folder.

Run it once, with that release installed. The folder is never edited afterwards.
"""

import argparse
import importlib
import inspect
import json
import pickle
from pathlib import Path

import torch
from released.norms import Subclass

import vknorm
import vknorm.torch
from vknorm import _cli

PACKAGES = ("vknorm", "vknorm.reference", "vknorm.testing", "vknorm.torch", "vknorm.onnx")
ERRORS = ("Error", "NoDeviceError", "OutOfMemoryError", "DeviceLostError")


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """Those that vknorm defines, as opposed to PyTorch or ONNX."""
    own = (base for base in cls.__mro__ if base.__module__.startswith("vknorm"))
    names = {name for base in own for name in (*vars(base), *getattr(base, "__annotations__", ()))}
    for name in names:
        member = getattr(cls, name, None)
        if inspect.isfunction(member) or inspect.ismethod(member):
            if not name.startswith("_") or name.endswith("__"):
                yield name, parameters(member)
        elif not name.startswith("_"):
            yield name, []


def flags(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from flags(command)
        else:
            for name in action.option_strings or [action.dest]:
                yield f"{parser.prog} {name}", [action.nargs, repr(action.default), action.required]
                for choice in action.choices or ():
                    yield f"{parser.prog} {name} {choice}", []


def interface():
    """Kind -> name -> what a program may rely on."""
    python = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            path, value = f"{package.__name__}.{name}", getattr(package, name)
            python[path] = parameters(value) if inspect.isroutine(value) else []
            if inspect.isclass(value):
                python |= {f"{path}.{member}": found for member, found in members(value)}
    schemas = (getattr(torch.ops.vknorm, n).default._schema for n in vknorm.reference.__all__)
    operators = {
        schema.name: [
            [a.name, f"{a.type} {'KEYWORD_ONLY' * a.kwarg_only}".strip(), default]
            for a in schema.arguments
            for default in [repr(a.default_value) if a.has_default_value() else None]
        ]
        for schema in schemas
    }
    return {"python": python, "torch": operators, "flags": dict(flags(_cli._parser()))}


def model():
    """It has a subclass from outside vknorm, whose converted class no module holds."""
    torch.manual_seed(0)
    whole = torch.nn.Sequential(torch.nn.GroupNorm(2, 4), torch.nn.BatchNorm2d(4), Subclass(3))
    for parameter in whole.parameters():
        torch.nn.init.normal_(parameter)
    return whole.eval()


def record(folder):
    folder.mkdir()
    lines = [
        f"{json.dumps([kind, name, found])}\n"
        for kind, entries in interface().items()
        for name, found in sorted(entries.items())
    ]
    (folder / "interface.jsonl").write_text("".join(lines))

    plain, x = model(), torch.randn(2, 4, 2, 3)
    expected = plain(x).detach()
    converted = vknorm.torch.convert(plain)
    torch.save((converted, x, expected), folder / "model.pt")
    objects = {
        "info": vknorm.devices()[0],
        "errors": [getattr(vknorm, name)(name) for name in ERRORS],
        "report": vknorm.torch.report(converted),
        "functions": [vknorm.group_norm, vknorm.asarray, vknorm.capture, vknorm.devices],
        "classes": [vknorm.Array, vknorm.Device, vknorm.Graph],
    }
    for name, value in objects.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    for line in (
        f"export coefficients --shape 2,3 --var 2,3 --weight 6 --bias 6 -o {folder}/export",
        f"check --quick --device swiftshader --json {folder}/check.json",
        f"bench --shape 2,8,5,5 --num-groups 4 --json {folder}/bench.json",
    ):
        assert _cli.main(line.split()) == 0


if __name__ == "__main__":
    record(Path(__file__).with_name(vknorm.__version__))

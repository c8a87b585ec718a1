"""The `vknorm` command. Each subcommand's module has `add_parser(subparsers)` and `run(args)`."""

import argparse
import importlib.util
import sys
from collections.abc import Sequence

import vknorm

_COMMANDS = ("info", "check", "bench", "run", "export")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="vknorm", description=vknorm.__doc__)
    parser.add_argument("--version", action="version", version=f"vknorm {vknorm.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    modules = {}
    for name in _COMMANDS:
        if importlib.util.find_spec(f"{__name__}.{name}"):
            modules[name] = importlib.import_module(f"{__name__}.{name}")
            modules[name].add_parser(subparsers)
    args = parser.parse_args(argv)
    try:
        return int(modules[args.command].run(args))
    except (vknorm.Error, ValueError, TypeError, OSError) as error:
        print(f"vknorm: error: {error}", file=sys.stderr)
        return 1

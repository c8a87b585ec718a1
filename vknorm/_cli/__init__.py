"""The `vknorm` command. Each subcommand's module has `add_parser(subparsers)` and `run(args)`."""

import argparse
import errno
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import vknorm
from vknorm._cli import bench, check, export, info, inspect, mutate, run, tune
from vknorm._cli.signals import unwinding_on

_COMMANDS = {
    "info": info,
    "check": check,
    "bench": bench,
    "tune": tune,
    "run": run,
    "export": export,
    "inspect": inspect,
    "mutate": mutate,
}

_EXAMPLES = """\
examples:
  vknorm info
  vknorm run group_norm x.npy -o y.npy --num-groups 32 --activation silu
  vknorm export group_norm --shape 1,128,256,256 --dtype float16 --num-groups 32 -o exported

exit status:
  0 for success, 1 for an error or a failed check, 2 for a malformed command line,
  and 128 plus the number of a signal that stopped it.

`vknorm COMMAND --help` says more."""


class _Parser(argparse.ArgumentParser):
    """The parser of every subcommand too."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("formatter_class", argparse.RawDescriptionHelpFormatter)
        # An abbreviation that works today would break with the next flag.
        super().__init__(**{**options, "allow_abbrev": False})

    def parse_known_args(self, *args: Any, **options: Any) -> Any:
        """Refuse what is left over here, where the help that lists the flags is known."""
        parsed, unknown = super().parse_known_args(*args, **options)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"vknorm: error: {message} (see `{self.prog} --help`)\n")


def _parser() -> _Parser:
    parser = _Parser(prog="vknorm", description=vknorm.__doc__, epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"vknorm {vknorm.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in _COMMANDS.values():
        command.add_parser(subparsers)
    return parser


def _join_negatives(argv: Sequence[str]) -> list[str]:
    """Join `--axes -2,-1` and `--beta -1e-3`, whose values argparse would take for flags."""
    joined: list[str] = []
    for word in argv:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-(\.?\d|inf)", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _say(kind: str, message: object) -> None:
    print(f"vknorm: {kind}: {message}", file=sys.stderr)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or ("out of memory" if isinstance(error, MemoryError) else repr(error))


def _reader_has_left(error: Exception) -> bool:
    """Windows calls a write to a closed pipe an invalid argument."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.filename is None:
        return error.errno in (errno.EINVAL, errno.EPIPE)
    return isinstance(error, BrokenPipeError)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name of a file, a node or a device may lie outside the encoding of Windows's pipes.
        sys.stdout.reconfigure(errors="backslashreplace")
    own = list(sys.argv[1:] if argv is None else argv)
    words: list[str] = []
    if own[:1] == ["mutate"] and "--" in own:  # argparse would alter the user's command
        own, words = own[: own.index("--")], own[own.index("--") + 1 :]
    try:
        args = _parser().parse_args(_join_negatives(own), argparse.Namespace(words=words))
        with warnings.catch_warnings(), unwinding_on("SIGTERM", "SIGHUP", "SIGBREAK"):
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            status = int(_COMMANDS[args.command].run(args))
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print("vknorm: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except (vknorm.Error, ValueError, TypeError, OSError, MemoryError) as error:
        if _reader_has_left(error):
            # `head` does so. Python would complain when it flushes on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        _say("error", _explain(error))
        return mutate.ERROR_STATUS if own[:1] == ["mutate"] else 1

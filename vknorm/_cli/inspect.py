"""`vknorm inspect`: what a shader declares, and which profiles can run it."""

import argparse
from pathlib import Path
from typing import Any

import vknorm
from vknorm._api.internal import PROFILES, obstacles, shader_of

_EXAMPLES = """examples:
  vknorm inspect shader.comp
  vknorm inspect shader.comp -D HALF=1 -I include
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "inspect",
        help="print what a shader declares, and which profiles can run it",
        description="Print what a compute shader declares, and which profiles can run it. "
        "This needs no device.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("shader", type=Path, help="GLSL or SPIR-V")
    parser.add_argument(
        "-D",
        dest="defines",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="define a macro; without a value it is 1",
    )
    parser.add_argument(
        "-I",
        dest="folders",
        action="append",
        default=[],
        metavar="DIR",
        help="look there for includes",
    )
    parser.add_argument("--target", help="such as vulkan1.1; by default the lowest that compiles")
    parser.add_argument("--entry", default="main", metavar="NAME", help="by default main")


def run(args: argparse.Namespace) -> int:
    parts = (text.partition("=") for text in args.defines)
    defines = {name: value if equals else 1 for name, equals, value in parts}
    kernel = vknorm.Kernel(
        args.shader,
        defines=defines,
        include_dirs=args.folders,
        target=args.target,
        entry=args.entry,
    )
    print(f"{kernel}\nprofiles:")
    for name, profile in PROFILES.items():
        verdict = "yes"
        if reasons := obstacles(shader_of(kernel), profile):
            verdict = f"no: {'; '.join(reasons)}"
        elif kernel.features:
            verdict += f", if the driver has {', '.join(sorted(kernel.features))}"
        print(f"  {name:<{max(map(len, PROFILES))}}  {verdict}")
    return 0

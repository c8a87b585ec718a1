"""What a shader declares, as plain data and as a table to read."""

from collections.abc import Sequence
from typing import NamedTuple

from vknorm._shaders.bindings import Binding as Declared
from vknorm._shaders.images import FORMATS
from vknorm._shaders.shader import Shader

_MOST_MEMBERS = 8
_WIDEST_COLUMN = 60


class Binding(NamedTuple):
    set: int
    binding: int
    names: tuple[str, ...]
    kind: str
    type: str
    used: bool
    written: bool


class Member(NamedTuple):
    offset: int
    type: str


class Constant(NamedTuple):
    id: int
    type: str
    default: float


def bindings(shader: Shader) -> tuple[Binding, ...]:
    return tuple(
        Binding(b.set, b.binding, b.names, b.kind, _count(b) + _type(b), b.used, b.written)
        for b in shader.interface.bindings
        if not b.element
    )


def push(shader: Shader) -> dict[str | int, Member]:
    return {name or at: Member(at, kind.name) for name, at, kind in shader.interface.push.members}


def constants(shader: Shader) -> dict[str | int, Constant]:
    declared = shader.interface.constants
    return {name or id: Constant(id, kind.name, default) for id, name, kind, default in declared}


def _count(binding: Declared) -> str:
    """What an array of bindings has before the type of each."""
    return "" if binding.length is None else f"{binding.length or 'any number'} of "


def _type(binding: Declared) -> str:
    if image := binding.image:
        format = FORMATS.get(image.format)
        return f"{image.axes}-D, {format.name if format else image.scalar}"
    texts = []
    for block in binding.blocks:
        members = [f"{kind.name} {name}".strip() for name, _, kind in block.members]
        if len(members) > _MOST_MEMBERS:
            members[_MOST_MEMBERS:] = ["..."]
        if len(members) > 1:
            texts.append("{" + "; ".join(members) + "}")
        else:
            texts.append(members[0].split()[0])  # its name is among the binding's
    return " or ".join(dict.fromkeys(texts))


def table(shader: Shader) -> str:
    interface = shader.interface
    size = " x ".join(map(str, interface.workgroup_size))
    heading = f"{shader.name}: SPIR-V 1.{shader.spirv_version[1]}, workgroups of {size}"
    if interface.shared_bytes:
        heading += f", {interface.shared_bytes} bytes of shared memory"
    lines = [heading]
    lines += _section(
        "bindings",
        [
            (f"({b.set}, {b.binding})", ", ".join(b.names), b.kind, b.type, _access(b))
            for b in bindings(shader)
        ],
    )
    members = interface.push.members
    lines += _section("push", [(f"at {at}", name, kind.name) for name, at, kind in members])
    lines += _section(
        "constants",
        [
            (f"id {id}", name, kind.name, f"= {_number(value)}")
            for id, name, kind, value in interface.constants
        ],
    )
    return "\n".join([*lines, f"features: {', '.join(sorted(interface.features)) or 'none'}"])


def _access(binding: Binding) -> str:
    if binding.written:
        return "written"
    return "read" if binding.used else "unused"


def _number(value: float) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _section(title: str, rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return [f"{title}: none"]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return [f"{title}:", *(f"  {line}" for line in lines)]

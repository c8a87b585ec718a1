"""What the simulator reports, and the places in a shader that it names."""

from typing import NamedTuple


class Line(NamedTuple):
    file: str
    number: int
    text: str  # empty if the module does not hold its source
    checksum: int  # tells apart the sources that are strings, which all have one name

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class Site(NamedTuple):
    """An instruction. One without a line is known by its function and its position in that."""

    line: Line | None
    function: str
    op: str
    position: int

    def __str__(self) -> str:
        return str(self.line or f"{self.function}, instruction {self.position} ({self.op})")

    def seen_from(self, other: "Site") -> str:
        if self.line and other.line and self.line.file == other.line.file:
            return f"line {self.line.number}"
        return str(self)


class Finding(AssertionError):
    """A fault of the shader. The message ends with the source of each site.

    `kind` is "race", "bounds", "barrier", "undefined", "unwritten", "loop" or "subgroup".
    """

    def __init__(self, kind: str, text: str, *sites: Site) -> None:
        lines = dict.fromkeys(site.line for site in sites)
        source = [f"\n    {line.text}" for line in lines if line and line.text]
        super().__init__("".join([f"{sites[0]}: {text}" if sites else text, *source]))
        self.kind = kind
        self.sites = sites


def never_wrote(first: str, last: str) -> str:
    others = "" if first == last else f", nor others up to {last}"
    return f"the shader never wrote {first}{others}; partial=True allows that"


class Cause(NamedTuple):
    """Why a value is undefined.

    An index outside its array is only a fault once it is used, so it makes an undefined pointer.
    Such a cause `is_stray`, the pointer's data is the index, and the text has "{}" for that.
    """

    site: Site | None
    text: str
    is_stray: bool = False


class Unsupported(Exception):
    """Its argument names what the simulator cannot interpret."""

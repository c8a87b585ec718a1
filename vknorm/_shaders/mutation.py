"""How `vknorm mutate` gets a fault into the processes that it starts, without changing a file.

A variable names a folder. It has the text of the source, and that of the mutant if there is one.
Wherever that source is compiled, under any name, the mutant is used, and a note is left there.
"""

import os
from pathlib import Path

VARIABLE = "VKNORM_MUTATION"
ORIGINAL, MUTANT, LOADED, INVALID = "original", "mutant", "loaded", "invalid"


def is_on() -> bool:
    return bool(os.environ.get(VARIABLE))


def mutated(text: str) -> str | None:
    """What to compile in place of `text`, if that is the source."""
    if not is_on():
        return None
    folder = Path(os.environ[VARIABLE])
    if (folder / ORIGINAL).read_text("utf-8").strip() != text.strip():
        return None
    return (folder / MUTANT).read_text("utf-8") if (folder / MUTANT).exists() else text


def note(event: str) -> None:
    Path(os.environ[VARIABLE], event).touch()

"""Run a command with a fault in one shader, and say what became of the fault.

`vknorm mutate` and tools/plant_faults.py differ only in their faults and their command.
"""

from collections.abc import Sequence
from pathlib import Path

from vknorm._api.internal import mutation
from vknorm.testing._processes import Log, is_crash, status_of


class Driver:
    """Plants faults in the shader whose text is `original`. It keeps its files in `folder`."""

    def __init__(self, folder: Path, original: str) -> None:
        self._folder = folder
        (folder / mutation.ORIGINAL).write_text(original, "utf-8")

    @property
    def was_loaded(self) -> bool:
        """Whether any command so far has compiled the shader."""
        return (self._folder / mutation.LOADED).exists()

    def status_without_fault(
        self, command: Sequence[str], seconds: float | None, log: Log
    ) -> int | None:
        """Return the command's exit status, or None if it ran out of time."""
        (self._folder / mutation.MUTANT).unlink(missing_ok=True)
        return self._status(command, seconds, log)

    def outcome(self, mutant: str, command: Sequence[str], seconds: float | None, log: Log) -> str:
        """Return "caught", "hung", "crashed", "survived", or "invalid" if it did not compile."""
        (self._folder / mutation.MUTANT).write_text(mutant, "utf-8")
        (self._folder / mutation.INVALID).unlink(missing_ok=True)
        status = self._status(command, seconds, log)
        if (self._folder / mutation.INVALID).exists():
            return "invalid"
        if status is None:
            return "hung"
        if is_crash(status):
            return "crashed"
        return "survived" if status == 0 else "caught"

    def _status(self, command: Sequence[str], seconds: float | None, log: Log) -> int | None:
        return status_of(command, {mutation.VARIABLE: str(self._folder)}, seconds, log)

"""The source lines that a module's debug information gives to its instructions."""

import re
import zlib
from collections.abc import Iterator, Mapping

from vknorm._shaders.glsl import NAMELESS
from vknorm._shaders.instructions import Instruction
from vknorm._shaders.spirv import EXTENDED, Module
from vknorm._simulator.findings import Line
from vknorm._simulator.values import Value

_DEBUG_INFO = "NonSemantic.Shader.DebugInfo.100"
_DEBUG_SOURCE, _DEBUG_LINE = 35, 103
# For SPIR-V 1.0, glslang puts its options in front of the source.
_PREAMBLE = re.compile(r"\A(?:// OpModuleProcessed.*\n)+#line 1\n")


class Sources:
    def __init__(self, module: Module, constants: Mapping[int, Value]) -> None:
        self._module = module
        self._constants = constants
        self.strings = {each.id: each.operands[0] for each in module.declared("OpString")}
        self._files: dict[int, int] = {}  # the string that names each DebugSource
        self._lines: dict[int, list[str]] = {}
        self._checksums: dict[int, int] = {}
        for file, text in dict(self._texts()).items():
            text = _PREAMBLE.sub("", text)
            if self.strings.get(file) == NAMELESS:
                self._checksums[file] = zlib.crc32(text.encode(errors="replace"))
            if not re.search(r"^\s*#\s*line\b", text, re.M):  # which would renumber the lines
                self._lines[file] = text.split("\n")

    def _texts(self) -> Iterator[tuple[int, str]]:
        """A file comes again, and longer, each time that it is continued."""
        file, text = 0, ""
        for each in self._module.declarations:
            if each.op == "OpSource" and len(each.operands) > 3:
                file, text = each.operands[2:4]
            elif each.op == "OpSourceContinued":
                text += each.operands[0]
            elif self._is_debug(each, _DEBUG_SOURCE):
                file = self._files[each.id] = each.operands[2]
                text = "".join(self.strings[id] for id in each.operands[3:])
            else:
                continue
            yield file, text

    def _is_debug(self, each: Instruction, number: int) -> bool:
        if each.op not in EXTENDED:
            return False
        return self._module.imports[each.operands[0]] == _DEBUG_INFO and each.operands[1] == number

    def line_set_by(self, each: Instruction) -> Line | None:
        if each.op == "OpLine":
            file, number = each.operands[:2]
        elif self._is_debug(each, _DEBUG_LINE):
            file, number = self._files[each.operands[2]], int(self._constants[each.operands[3]][0])
        else:
            return None
        lines = self._lines.get(file, [])
        text = lines[number - 1].strip() if 0 < number <= len(lines) else ""
        return Line(self.strings[file], number, text, self._checksums.get(file, 0))

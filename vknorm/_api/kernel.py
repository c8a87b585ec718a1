"""Users' own compute shaders."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from vknorm._api.array import check_written, unwrapped
from vknorm._api.device import DeviceLike
from vknorm._api.operations import engine_for
from vknorm._core import arguments as check
from vknorm._core.errors import ShaderError
from vknorm._execution.launching import launch
from vknorm._execution.simulating import launch_simulated, simulator
from vknorm._shaders import glsl, spirv, table
from vknorm._shaders.parameters import Parameters, rewritten
from vknorm._shaders.reflection import with_workgroup_size
from vknorm._shaders.shader import Shader
from vknorm._shaders.stripping import without_idle_capabilities

_Path: TypeAlias = str | os.PathLike[str]


class Kernel:
    """A compute shader, which is called like a function. One serves every device.

    Parameters
    ----------
    source : bytes, str or path
        SPIR-V as bytes, GLSL as a string that has a line break, or else the path of either.
    defines : dict, optional
        Macros, as with -D. A key may take arguments: `{"twice(x)": "(2*(x))"}`. A value is one line
        of text, or a number. That becomes the first of `int`, `uint`, `int64_t` and `uint64_t` that
        holds it, or a `float`, or beyond that range a `double`. A bool is 0 or 1.
    include_dirs : sequence of paths
        As with -I. `#include` also looks beside the file, and needs no `#extension`.
    target : str, optional
        "vulkan1.0" to "vulkan1.3". By default the lowest that the source allows, and 1.1 for 8-bit
        buffers or the Vulkan memory model.
    entry : str
        The entry point.
    workgroup_size : int, or up to three, optional
        For a shader that leaves it to its engine.

    Raises
    ------
    ShaderError
        If the GLSL does not compile, or the bytes are no compute shader.

    Notes
    -----
    Making a Kernel opens no device. It keeps the code that it was made with, so make a new one
    after an edit. Compiled GLSL is cached under a hash of the source, its includes, the options and
    the compiler, which VKNORM_GLSLANG may name.

    Files are read as UTF-8, with any line endings and with or without a byte-order mark. Comments
    may be in another encoding, such as Shift-JIS. `gl_WorkGroupSize` is right even above the
    `layout` line that sets it.

    SPIR-V may be of version 1.0 to 1.6. Its non-semantic instructions and SPV_GOOGLE decorations
    reach neither the driver nor an export, apart from `debugPrintfEXT`. A capability to read or
    write images without a format is dropped if the code never does so.

    A shader may have up to 8 MiB with its includes, 256 bindings, 16,384 members of blocks, binding
    numbers up to 65,535, and types nested 64 deep.

    Examples
    --------
    >>> import numpy as np, vknorm
    >>> square = vknorm.Kernel('''#version 450
    ... layout(local_size_x = 64) in;
    ... layout(binding = 0) buffer Data { float x[]; };
    ... void main() { uint i = gl_GlobalInvocationID.x; if (i < x.length()) x[i] *= x[i]; }''')
    >>> x = np.float32([1, 2, 3])
    >>> square(x, threads=x.size)
    >>> x
    array([1., 4., 9.], dtype=float32)
    """

    def __init__(
        self,
        source: bytes | _Path,
        *,
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[_Path] = (),
        target: str | None = None,
        entry: str = "main",
        workgroup_size: int | Sequence[int] | None = None,
    ) -> None:
        if not isinstance(defines, Mapping | None):
            raise TypeError(f"defines must be a dict; got {type(defines).__name__}")
        if not isinstance(entry, str):
            raise TypeError(f"entry must be a name; got {entry!r}")
        if isinstance(include_dirs, str | os.PathLike):
            include_dirs = [include_dirs]
        folders = [*map(Path, include_dirs)]
        size = () if workgroup_size is None else _three_sizes(workgroup_size)
        data, path, compiled = _read(source)
        with_lines = None
        if not compiled:
            data, with_lines = glsl.compile_glsl(
                data, path, defines or {}, folders, target, entry, size
            )
            entry = "main"
        elif defines or folders or target:
            raise ValueError("defines, include_dirs and target are for GLSL; this is SPIR-V")
        name = path.name if path else "the kernel"
        try:
            shader = Shader(data, name, entry=entry, foreign=True, with_lines=with_lines)
            if size:
                shader = rewritten(shader, lambda code: with_workgroup_size(code, entry, size))
            self._load(shader)
        except ShaderError as error:
            raise ShaderError(f"{path}: {error}" if path else str(error)) from None

    def __call__(
        self,
        *arrays: Any,
        bindings: Mapping[Any, Any] | None = None,
        push: Mapping[str, Any] | bytes | None = None,
        constants: Mapping[Any, float] | None = None,
        workgroups: int | Sequence[int] | None = None,
        threads: int | Sequence[int] | None = None,
        device: DeviceLike = None,
    ) -> None:
        """Run it. The call waits if it may write a NumPy array, and is queued otherwise.

        Parameters
        ----------
        *arrays : array_like, Array or None
            One for each binding, in order of (set, binding). The shader sees the elements in C
            order. A uniform block also takes a dict, and a binding that is never used None. An
            array of bindings takes a list.
        bindings : dict, optional
            The arrays that follow those, by (set, binding) or by name: that of the block's
            instance, of its only member, or of the block. Unused bindings may be left out.
        push : dict or bytes, optional
            Every member of the push block. A matrix is a list of columns. A buffer reference, here
            or in a uniform block, takes an array and gets its address.
        constants : dict, optional
            Specialization constants by name or id. The others keep their defaults. A
            `local_size_x_id` takes the default of the `constant_id` with its number.
        workgroups, threads : int, or up to three
            One of the two. `threads` counts invocations, and is rounded up to whole workgroups.
            Zero does nothing.
        device : Device, int or str, optional

        Raises
        ------
        UnsupportedError
            If the device, or its profile, lacks a feature or a limit that the shader needs.

        Notes
        -----
        Names. Aliases of one binding take one array. For SPIR-V whose names were stripped, use
        positions, ids and bytes.

        Dtypes. A buffer of one scalar type takes that dtype, or `bytes` if it is only read. Other
        host data that is only read is converted to floats, or between integer types if the values
        fit. To reinterpret an array, use NumPy's `view`. A buffer of structs or of mixed members
        takes any dtype as bytes, but float64 only if it has a `double`. An empty array of 8-bit
        values is refused if the shader asks for its `.length()`, which Vulkan would give as 1.

        Layouts. No padding is added, and an array that shows another layout is refused:

        - `vec3[]` takes (N, 4), but not (N, 3), unless its layout is `scalar`. Under `std140`, a
          `float[]` has four floats to an element too.
        - `mat3[]` takes (N, 3, 4) or (N, 12), but not (N, 3, 3) or (N, 9).
        - `vec4[]`, and other numbers without padding, take any shape.
        - An array of structs takes records whose size is the stride, with each field at the offset
          of the member of its name. It also takes rows that hold whole structs or divide one.
        - Flat data shows no layout, so it is refused only if it ends where no element does.
        - An array that follows other members of its block is checked only as a field of one record
          for the whole block.

        Images. One is filled from its array on the device, and copied back if it is written. The
        array has the dtype of the format. An image that names no format takes float32, float16, or
        8-bit and 16-bit integers, which it sees as 0 to 1, or as -1 to 1 if they are signed.

        Overlaps. Two bindings may have the very same elements. A binding that is only read may
        also overlap a written one in any other way, and then sees the values from before the call.
        Two written ones may not.

        Lists. A list gives its length to an array of bindings that has none. If the shader may
        write any element, all count as written.

        Addresses. They may also lie within structs and arrays. An array that is passed for a
        `uint64_t` or a `uvec2` counts as written, unless the shader writes through no address.
        """
        __tracebackhide__ = True
        try:
            parameters = self._parameters.specialized(constants)
            given = parameters.arranged(arrays, bindings)
            if parameters.is_nested:
                parameters, given, push = parameters.flattened(given, push)
            check_written(parameters.array_parameters, given)
            values = unwrapped(given)
            grid, block = parameters.grid(workgroups, threads), parameters.push(push)
            if simulator.get():
                launch_simulated(parameters, values, grid, block)
            else:
                launch(engine_for(values, device), parameters, values, grid, block)
        except (TypeError, ValueError) as error:
            if type(error) not in (TypeError, ValueError):
                raise
            raise type(error)(f"{error}\n\n{self}") from None

    @property
    def bindings(self) -> tuple[table.Binding, ...]:
        """In order. Each has `set`, `binding`, `names`, `kind`, `type`, `used` and `written`."""
        return table.bindings(shader_of(self))

    @property
    def push(self) -> dict[str | int, table.Member]:
        """The `offset` and `type` of each member, by name or, without one, by offset."""
        return table.push(shader_of(self))

    @property
    def constants(self) -> dict[str | int, table.Constant]:
        """The `id`, `type` and `default` of each, by name or, without one, by id."""
        return table.constants(shader_of(self))

    @property
    def workgroup_size(self) -> tuple[int, ...]:
        """Along three axes, under the constants' defaults."""
        return shader_of(self).interface.workgroup_size

    @property
    def features(self) -> frozenset[str]:
        """Those that it needs among a device's `info.features`."""
        return shader_of(self).interface.features

    def __str__(self) -> str:
        return table.table(shader_of(self))

    def __repr__(self) -> str:
        shader = shader_of(self)
        return f"<vknorm.Kernel {shader.digest[:8]}: {shader.name}>"

    def __getstate__(self) -> tuple[int, bytes, str, str]:
        """The first is the version of this form."""
        shader = shader_of(self)
        return 1, shader.code, shader.name, shader.entry

    def __setstate__(self, state: tuple[int, bytes, str, str]) -> None:
        _, code, name, entry = state
        self._load(Shader(code, name, entry=entry, foreign=True))

    def _load(self, shader: Shader) -> None:
        # This comes first, since it refuses a damaged module.
        self._parameters = Parameters(shader)
        if (lean := without_idle_capabilities(shader.code)) != shader.code:
            self._parameters = Parameters(replace(shader, code=lean))


def shader_of(kernel: Kernel) -> Shader:
    return kernel._parameters.shader


def _three_sizes(given: object) -> tuple[int, ...]:
    sizes = check.integers("workgroup_size", given, least=1)
    if not 1 <= len(sizes) <= 3 or max(sizes) >= 1 << 31:
        raise ValueError(f"workgroup_size must be a 32-bit integer, or up to three; got {given!r}")
    return (*sizes, 1, 1)[:3]


def _read(source: object) -> tuple[bytes, Path | None, bool]:
    """Return its bytes, its file if it has one, and whether it is meant as SPIR-V."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), None, True
    if isinstance(source, str) and ("\n" in source or "\r" in source):
        return source.encode(errors="surrogatepass"), None, False
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"source must be SPIR-V, GLSL or a path; got {type(source).__name__}")
    path = Path(source)
    data = glsl.read(path)
    return data, path, data.startswith(spirv.MAGIC) or path.suffix == ".spv"

"""A user's shader as something to call: its arguments, matched with what it declares."""

import functools
import numbers
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from vknorm._core import arguments as check
from vknorm._core.parameters import ArrayParameter, ArrayParameters
from vknorm._shaders.addresses import PUSH, Address, Addresses
from vknorm._shaders.bindings import Binding
from vknorm._shaders.contents import Contents
from vknorm._shaders.encoding import encoded, encoder
from vknorm._shaders.reflection import Constant
from vknorm._shaders.rewriting import with_lengths
from vknorm._shaders.shader import Shader
from vknorm._shaders.specialization import freeze

_MOST_SPECIALIZED = 64


class Parameters:
    """`contents` says what each binding takes. A call that `is_nested` may also have its arrays in
    lists, or among the values of its blocks.
    """

    def __init__(self, shader: Shader) -> None:
        interface = shader.interface
        self.shader = shader
        self.contents = [Contents(binding) for binding in interface.bindings]
        self.array_parameters = _array_parameters(self.contents)
        # An array of bindings is one argument, for which its first element stands.
        self._declared = [b for b in interface.bindings if b.kind != "address" and not b.element]
        has_lists = any(binding.length is not None for binding in self._declared)
        self.is_nested = has_lists or bool(interface.references)
        self._unused: list[int] = []
        # A caller names a binding by (set, binding) or by a name, which several may have.
        self._positions: dict[object, set[int]] = defaultdict(set)
        for position, binding in enumerate(self._declared):
            if not binding.used or binding.kind == "sampler":
                self._unused.append(position)
            for key in ((binding.set, binding.binding), *binding.names):
                self._positions[key].add(position)
        self._constants: dict[int | str, Constant] = {}
        for constant in interface.constants:
            self._constants[constant.id] = constant
            if constant.name:
                self._constants[constant.name] = constant
        has_valid_sizes = min(interface.workgroup_size) > 0 and not interface.has_empty_array
        self._runs_as_it_is = has_valid_sizes and not self._constants
        self._push = interface.push
        self._encode = encoder(interface.push, "push")
        self._push_has_names = all(name for name, _, _ in interface.push.members)
        self._specialized = functools.lru_cache(_MOST_SPECIALIZED)(
            functools.partial(_specialized, shader)
        )
        self._with_lengths = functools.lru_cache(_MOST_SPECIALIZED)(
            functools.partial(_with_lengths, shader)
        )
        self.with_addresses = functools.lru_cache(_MOST_SPECIALIZED)(
            functools.partial(_with_addresses, shader)
        )

    def specialized(self, constants: Mapping[Any, Any] | None) -> "Parameters":
        """Those of the shader with its constants baked in, since they may change any size."""
        if constants is None:
            return self if self._runs_as_it_is else self._specialized(())
        if not isinstance(constants, Mapping):
            raise TypeError(f"constants must be a dict; got {type(constants).__name__}")
        given: dict[int, bytes] = {}
        for key, value in constants.items():
            constant = self._constants.get(key)
            if constant is None:
                raise ValueError(f"there is no constant {key!r}")
            if constant.id in given:
                raise ValueError(f"constant {constant.id} is given twice, by its name and its id")
            given[constant.id] = encoded(constant.type, value, f"the constant {key}")
        return self._specialized(tuple(given.items()))

    def arranged(self, arrays: Sequence[Any], bindings: Mapping[Any, Any] | None) -> list[Any]:
        """One value for each binding: None exactly if it needs no array."""
        count = len(self._declared)
        if len(arrays) > count or (bindings is None and len(arrays) < count):
            raise TypeError(f"it takes {count} arrays, one for each binding; got {len(arrays)}")
        values = [*arrays]
        if bindings is not None:
            if not isinstance(bindings, Mapping):
                raise TypeError(f"bindings must be a dict; got {type(bindings).__name__}")
            given = dict(enumerate(arrays))
            for key, value in bindings.items():
                position = self._position(key)
                if position in given:
                    raise ValueError(f"{self._declared[position].name} is given twice")
                given[position] = value
            values = [*map(given.get, range(count))]
        for position, value in enumerate(values):
            if value is None and position not in self._unused:
                raise TypeError(f"{self._declared[position].name} needs an array; got none")
        for position in self._unused:
            if values[position] is not None and self._declared[position].kind == "sampler":
                raise TypeError(f"{self._declared[position].name} is a sampler, and takes None")
            values[position] = None
        return values

    def flattened(self, arranged: Sequence[Any], push: Any) -> tuple["Parameters", list[Any], Any]:
        """Take the arrays out of lists, and out of the blocks that get their addresses.

        Return parameters with a binding for each, their values, and what is left of `push`.
        """
        values, lengths = [], []
        for binding, value in zip(self._declared, arranged, strict=True):
            elements = _elements(binding, value)
            values += elements
            if binding.length == 0:
                lengths.append((binding[:2], len(elements)))
        parameters = self._with_lengths(tuple(lengths)) if lengths else self
        if len(values) < len(parameters.contents):
            raise ValueError("a list is shorter than an alias of its array of bindings")
        if not self.shader.interface.references:
            return parameters, values, push

        found = Addresses()
        push = found.taken_out(self._push, push, PUSH, "")
        for position, contents in enumerate(parameters.contents):
            if block := contents.uniform:
                values[position] = found.taken_out(block, values[position], position, contents.name)
        if found.arrays:
            parameters = parameters.with_addresses(tuple(found.arrays))
        return parameters, [*values, *found.arrays.values()], push

    def _position(self, key: object) -> int:
        positions = self._positions.get((0, key) if isinstance(key, numbers.Integral) else key)
        if not positions:
            raise ValueError(f"there is no binding {key!r}")
        if len(positions) > 1:
            raise ValueError(f"several bindings are called {key!r}; use (set, binding)")
        return min(positions)

    def push(self, value: Any) -> bytes:
        """The bytes of the push constants, from a dict of their values or from bytes."""
        size = self._push.size
        if type(value) is dict and self._push_has_names:
            return self._encode(value)
        if isinstance(value, bytes | bytearray | memoryview):
            data = bytes(value)
            # A C struct may end in padding.
            if not size <= len(data) <= size + -size % 16:
                raise ValueError(f"push must have {size} bytes; got {len(data)}")
            return data[:size]
        if not self._push_has_names:
            raise TypeError(f"push must be {size} bytes, since the shader's names were stripped")
        return self._encode({} if value is None else value)

    def grid(self, workgroups: Any, threads: Any) -> tuple[int, int, int]:
        """The workgroups along each axis. One plain integer is the usual case, and comes first."""
        if type(workgroups) is int and threads is None and workgroups >= 0:
            return workgroups, 1, 1
        size = self.shader.interface.workgroup_size
        if type(threads) is int and workgroups is None and threads >= 0:
            return -(-threads // size[0]), 1, 1
        if (workgroups is None) == (threads is None):
            raise TypeError("give either workgroups or threads")
        name, given = ("workgroups", workgroups) if threads is None else ("threads", threads)
        plain = type(given) is tuple and all(type(n) is int and n >= 0 for n in given)
        counts = given if plain else check.integers(name, given, least=0)
        if not 1 <= len(counts) <= 3:
            raise ValueError(f"{name} must be an integer, or up to three; got {given!r}")
        x, y, z = (*counts, 1, 1)[:3]
        if threads is None:
            return x, y, z
        return -(-x // size[0]), -(-y // size[1]), -(-z // size[2])


def _elements(binding: Binding, value: Any) -> list[Any]:
    """One value for each element, if it is an array of bindings."""
    if binding.length is None or value is None:
        return [value] * (binding.length or 1)
    is_list = isinstance(value, list | tuple)
    if not is_list or not value or binding.length not in (0, len(value)):
        raise (ValueError if is_list else TypeError)(
            f"{binding.name} is an array of bindings, and takes a list of "
            f"{binding.length or 'one or more'} arrays; "
            f"got {len(value) if is_list else type(value).__name__}"
        )
    for position, element in enumerate(value):
        if element is None:
            raise TypeError(f"{binding.name}[{position}] needs an array; got none")
    return list(value)


def rewritten(shader: Shader, rewrite: Callable[[bytes], bytes]) -> Shader:
    """The code that has lines must change in the same way, once the simulator asks for it."""
    changed = replace(shader, code=rewrite(shader.code))
    if with_lines := shader.with_lines:
        return replace(changed, with_lines=functools.cache(lambda: rewrite(with_lines())))
    return changed


def _with_lengths(shader: Shader, lengths: tuple[tuple[tuple[int, int], int], ...]) -> Parameters:
    return Parameters(rewritten(shader, lambda code: with_lengths(code, dict(lengths))))


def _with_addresses(shader: Shader, addresses: tuple[Address, ...]) -> Parameters:
    return Parameters(replace(shader, addresses=addresses))


def _specialized(shader: Shader, constants: tuple[tuple[int, bytes], ...]) -> Parameters:
    bits = {id: int.from_bytes(data, "little") for id, data in constants}
    frozen = rewritten(shader, lambda code: freeze(code, bits))
    size = frozen.interface.workgroup_size
    if min(size) < 1:
        raise ValueError(f"with these constants, the workgroup size is {size}")
    if frozen.interface.has_empty_array:
        raise ValueError("with these constants, an array has a length of less than 1")
    return Parameters(frozen)


def _array_parameters(contents: Sequence[Contents]) -> ArrayParameters:
    parameters = [
        ArrayParameter(
            each.name,
            written=each.binding.written,
            convert=each.from_host,
            may_coincide=not each.binding.image,
            dtype_matters="float32" not in (each.scalars or ()),
        )
        for each in contents
    ]
    return ArrayParameters(
        parameters,
        overlap_message="{written} and {other} are both written, so they must not overlap, unless "
        "they are buffers of the very same elements",
    )

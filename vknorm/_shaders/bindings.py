"""The ways in which a shader reaches an array: by a binding, or by an address."""

from collections.abc import Sequence
from typing import NamedTuple

from vknorm._core.errors import ShaderError
from vknorm._shaders.declarations import Declarations
from vknorm._shaders.instructions import Instruction
from vknorm._shaders.layout import Type, repeated
from vknorm._shaders.rewriting import is_buffer
from vknorm._shaders.spirv import ARRAYS, PHYSICAL, Module
from vknorm._shaders.stripping import STORAGE_IMAGE
from vknorm._shaders.usage import Usage, writes_to_addresses

_AXES = {"1D": 1, "2D": 2, "3D": 3}

# Each kind of binding -> its VkDescriptorType. A "sampled image" comes with its sampler.
KINDS = {
    "sampler": 0,
    "sampled image": 1,
    "texture": 2,
    "image": 3,
    "uniform block": 6,
    "buffer": 7,
}


class Image(NamedTuple):
    axes: int
    scalar: str  # that the code sees
    format: str | int | None  # as SPIR-V has it, such as "Rgba32f"; None if it names none


class Binding(NamedTuple):
    """What takes one array. Several variables may be aliases of it.

    An array of bindings has one for each element. So has an array that is passed by its address,
    with the kind "address" and no set or number.
    """

    set: int
    binding: int
    kind: str
    names: tuple[str, ...]  # of instances, only members and blocks
    blocks: tuple[Type, ...]
    image: Image | None
    used: bool
    written: bool
    read: bool
    measured: bool  # the code asks for its length
    element: int = 0
    length: int | None = None  # of its array of bindings; 0 if the caller decides

    @property
    def name(self) -> str:
        """That of the whole, for an array of bindings."""
        return self.names[0] if self.names else f"set {self.set}, binding {self.binding}"

    @property
    def subscript(self) -> str:
        return "" if self.length is None else f"[{self.element}]"


def binding_at(
    declared: Declarations, found: Usage, place: tuple[int, int], variables: Sequence[int]
) -> Binding:
    """For an array of bindings, this is its first element."""
    module = declared.module
    where = f"set {place[0]}, binding {place[1]}"
    names: list[str] = []
    blocks: list[Type] = []
    forms: set[tuple[str, Image | None]] = set()
    is_written = False
    for id in variables:
        held = module.bound_type(id)
        names.append(module.names[id])
        if held.op == "OpTypeStruct":
            if not held.operands:
                raise ShaderError(f"{where} is an empty block")
            block = declared.type(held.id)
            blocks.append(block)
            if len(block.members) == 1:
                names.append(module.names[held.id, 0])
            names.append(module.names[held.id])
            forms.add(("buffer" if is_buffer(module, id) else "uniform block", None))
        else:
            forms.add(_handle(declared, held, where))
        # A compiler may say so of the variable, or of each member of its block.
        is_readonly = "NonWritable" in module.decorations[id] or _all(module, held, "NonWritable")
        if id in found.written or (id in found.escaped and not is_readonly):
            is_written = True
    if len(forms) > 1:
        raise ShaderError(f"{where} is declared as different kinds of thing")
    kind, image = forms.pop()
    return Binding(
        *place,
        kind=kind,
        names=tuple(dict.fromkeys(name for name in names if name)),
        blocks=tuple(blocks),
        image=image,
        used=not found.used.isdisjoint(variables),
        written=is_written and kind in ("buffer", "image"),
        read=not found.read.isdisjoint(variables),
        measured=not found.measured.isdisjoint(variables),
        length=_length(declared, variables),
    )


def references(declared: Declarations) -> dict[int, Binding]:
    """What an address leads to, by the id of its type. Under 0 is that of a plain integer."""
    module = declared.module
    if "PhysicalStorageBufferAddresses" not in module.capabilities:
        return {}
    # The code may cast an integer to any reference, so only a shader that writes through none of
    # them is known to leave its array alone.
    is_written = writes_to_addresses(module)
    untyped = Binding(-1, -1, "address", (), (), None, True, is_written, read=True, measured=False)
    found = {0: untyped}
    for pointer in module.declared("OpTypePointer"):
        if pointer.operands[0] != PHYSICAL:
            continue
        held = module.definitions[pointer.operands[1]]
        found[pointer.id] = untyped._replace(
            blocks=_blocks_behind(declared, pointer, held),
            written=not _all(module, held, "NonWritable"),
            read=not _all(module, held, "NonReadable"),
        )
    return found


def _blocks_behind(
    declared: Declarations, pointer: Instruction, held: Instruction
) -> tuple[Type, ...]:
    """GLSL's references point to a block, and Slang's pointers to the first of many elements."""
    if held.op in (*ARRAYS, "OpTypeMatrix"):  # Their layout may be that of a member they are in.
        return ()
    kind = declared.type(held.id)
    if stride := declared.module.decorations[pointer.id].get("ArrayStride"):
        elements = repeated(f"{kind.name}[]", kind, 0, stride)
        return (Type(elements.name, 0, members=(("", 0, elements),)),)
    return (kind,) if kind.members else ()


def _length(declared: Declarations, variables: Sequence[int]) -> int | None:
    """That of the longest array among aliases, where one without a length is the longest."""
    module = declared.module
    types = [module.definitions[module.variables[id].type] for id in variables]
    if any(each.op == "OpTypeRuntimeArray" for each in types):
        return 0
    lengths = [max(declared.length(each), 1) for each in types if each.op == "OpTypeArray"]
    return max(lengths, default=None)


def _all(module: Module, block: Instruction, decoration: str) -> bool:
    """Whether it is a block whose members all have that decoration."""
    members = ((block.id, position) for position in range(len(block.operands)))
    is_block = block.op == "OpTypeStruct"
    return is_block and all(decoration in module.decorations[member] for member in members)


def _handle(declared: Declarations, held: Instruction, where: str) -> tuple[str, Image | None]:
    """The kind of a binding that is no block, and its image if it has one."""
    if held.op == "OpTypeSampler":
        return "sampler", None
    has_sampler = held.op == "OpTypeSampledImage"
    if has_sampler:
        held = declared.module.definitions[held.operands[0]]
    if held.op in ARRAYS:
        raise ShaderError(f"{where} is an array of arrays of bindings, which Vulkan does not have")
    refusal = ShaderError(f"{where} is neither a block nor a plain image of 1, 2 or 3 axes")
    if held.op != "OpTypeImage":
        raise refusal
    scalar, dimensions, depth, is_arrayed, is_multisampled, sampled, format = held.operands[:7]
    # A depth of 2 means that the compiler does not know.
    if dimensions not in _AXES or depth == 1 or is_arrayed or is_multisampled:
        raise refusal
    named = None if format == "Unknown" else format
    image = Image(_AXES[dimensions], declared.type(scalar).scalar or "", named)
    if has_sampler:
        return "sampled image", image
    return "image" if sampled == STORAGE_IMAGE else "texture", image

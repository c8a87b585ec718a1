"""The Vulkan features, by Vulkan's names, that a module's declarations ask for."""

from collections.abc import Collection, Iterator, Sequence

from vknorm._shaders import grammar
from vknorm._shaders.layout import Type, is_matrix, is_vector, vector_alignment
from vknorm._shaders.stripping import ANNOTATING_EXTENSIONS

# By capability, in the order of VkSubgroupFeatureFlagBits.
_SUBGROUPS = {
    "GroupNonUniform": "subgroupBasic",
    "GroupNonUniformVote": "subgroupVote",
    "GroupNonUniformArithmetic": "subgroupArithmetic",
    "GroupNonUniformBallot": "subgroupBallot",
    "GroupNonUniformShuffle": "subgroupShuffle",
    "GroupNonUniformShuffleRelative": "subgroupShuffleRelative",
    "GroupNonUniformClustered": "subgroupClustered",
    "GroupNonUniformQuad": "subgroupQuad",
}
SUBGROUP_FEATURES = tuple(_SUBGROUPS.values())
_FEATURES = {
    **_SUBGROUPS,
    "Float16": "shaderFloat16",
    "Float64": "shaderFloat64",
    "Int8": "shaderInt8",
    "Int16": "shaderInt16",
    "Int64": "shaderInt64",
    "ImageGatherExtended": "shaderImageGatherExtended",
    "StorageImageExtendedFormats": "shaderStorageImageExtendedFormats",
    "StorageImageReadWithoutFormat": "shaderStorageImageReadWithoutFormat",
    "StorageImageWriteWithoutFormat": "shaderStorageImageWriteWithoutFormat",
    "StorageBuffer16BitAccess": "storageBuffer16BitAccess",
    "UniformAndStorageBuffer16BitAccess": "uniformAndStorageBuffer16BitAccess",
    "StoragePushConstant16": "storagePushConstant16",
    "VariablePointersStorageBuffer": "variablePointersStorageBuffer",
    "VariablePointers": "variablePointers",
    "StorageBuffer8BitAccess": "storageBuffer8BitAccess",
    "UniformAndStorageBuffer8BitAccess": "uniformAndStorageBuffer8BitAccess",
    "StoragePushConstant8": "storagePushConstant8",
    "VulkanMemoryModel": "vulkanMemoryModel",
    "VulkanMemoryModelDeviceScope": "vulkanMemoryModelDeviceScope",
    "DotProduct": "shaderIntegerDotProduct",
    "DotProductInputAll": "shaderIntegerDotProduct",
    "DotProductInput4x8Bit": "shaderIntegerDotProduct",
    "DotProductInput4x8BitPacked": "shaderIntegerDotProduct",
    "PhysicalStorageBufferAddresses": "bufferDeviceAddress",
    **{
        f"{kind}Array{index}Indexing": f"shader{kind}Array{index}Indexing"
        for kind in ("UniformBuffer", "SampledImage", "StorageBuffer", "StorageImage")
        for index in ("Dynamic", "NonUniform")
    },
    "RuntimeDescriptorArray": "runtimeDescriptorArray",
    # It has no feature of its own, but comes with the extension that always has this one.
    "ShaderNonUniform": "runtimeDescriptorArray",
    "BFloat16TypeKHR": "shaderBFloat16Type",
    "BFloat16DotProductKHR": "shaderBFloat16DotProduct",
    "BFloat16CooperativeMatrixKHR": "shaderBFloat16CooperativeMatrix",
    "CooperativeMatrixKHR": "cooperativeMatrix",
    "CooperativeMatrixReductionsNV": "cooperativeMatrixReductions",
    "CooperativeMatrixConversionsNV": "cooperativeMatrixConversions",
    "CooperativeMatrixPerElementOperationsNV": "cooperativeMatrixPerElementOperations",
    "CooperativeMatrixTensorAddressingNV": "cooperativeMatrixTensorAddressing",
    "TensorAddressingNV": "cooperativeMatrixTensorAddressing",
    "CooperativeMatrixBlockLoadsNV": "cooperativeMatrixBlockLoads",
}
# Those that every device has.
_FREE = {
    "Matrix", "Shader", "InputAttachment", "Sampled1D", "Image1D", "SampledBuffer", "ImageBuffer",
    "ImageQuery", "DerivativeControl",
}  # fmt: skip
# The features of these depend on where they are used, and have names that end so.
_ATOMICS = {
    "Int64Atomics": "Int64Atomics",
    "AtomicFloat16MinMaxEXT": "Float16AtomicMinMax",
    "AtomicFloat32MinMaxEXT": "Float32AtomicMinMax",
    "AtomicFloat64MinMaxEXT": "Float64AtomicMinMax",
    "AtomicFloat16AddEXT": "Float16AtomicAdd",
    "AtomicFloat32AddEXT": "Float32AtomicAdd",
    "AtomicFloat64AddEXT": "Float64AtomicAdd",
}
# Those that come with a capability above, and those that only say more about the code.
_EXTENSIONS = {
    "SPV_KHR_16bit_storage", "SPV_KHR_8bit_storage", "SPV_KHR_variable_pointers",
    "SPV_KHR_vulkan_memory_model", "SPV_KHR_integer_dot_product", "SPV_EXT_shader_atomic_float_add",
    "SPV_EXT_shader_atomic_float_min_max", "SPV_EXT_shader_atomic_float16_add",
    "SPV_KHR_physical_storage_buffer", "SPV_EXT_descriptor_indexing", "SPV_KHR_bfloat16",
    "SPV_KHR_cooperative_matrix", "SPV_NV_cooperative_matrix2", "SPV_NV_tensor_addressing",
    "SPV_KHR_storage_buffer_storage_class", *ANNOTATING_EXTENSIONS,
}  # fmt: skip


def of_capability(capability: str | int, used: Collection[str] = ()) -> set[str]:
    """vknorm opens no device with what it does not know, so that has a name that none has.

    `used` are the features that the instructions need.
    """
    if isinstance(capability, int):  # it is newer than the grammar
        return {f"SPIR-V capability {capability}"}
    if capability in _FREE:
        return set()
    if capability in _FEATURES:
        return {_FEATURES[capability]}
    if ending := _ATOMICS.get(capability):
        return set() if any(name.endswith(ending) for name in used) else {f"shaderBuffer{ending}"}
    return {f"SPIR-V capability {grammar.numbers('Capability')[capability]}"}


def of_extension(name: str) -> set[str]:
    """Some have no capability to give them away."""
    return set() if name in _EXTENSIONS else {name}


def beyond_vknorm(features: Collection[str]) -> list[str]:
    """Those that the two functions above have no feature for, so that no device is to blame."""
    return sorted(name for name in features if name.startswith(("SPIR-V capability", "SPV_")))


def of_layouts(others: Sequence[Type], uniforms: Sequence[Type]) -> set[str]:
    """What blocks need that are packed more tightly than std430, or `uniforms` than std140."""
    seen: set[tuple[int, int]] = set()
    base: dict[int, int] = {}
    extended: dict[int, int] = {}
    for block in (*others, *uniforms):
        if any(_straddles(block, 0, seen)) or not _alignment(block, 1, base):
            return {"scalarBlockLayout"}  # it allows both
    standard = all(_alignment(block, 16, extended) for block in uniforms)
    return set() if standard else {"uniformBufferStandardLayout"}


def _alignment(kind: Type, least: int, known: dict[int, int]) -> int:
    """Or 0 if a part is out of line. `least` is that of matrices, arrays and structs."""
    if id(kind) in known:
        return known[id(kind)]
    element = kind.element
    if element is None:
        found = kind.size if kind.scalar else _struct_alignment(kind, least, known)
    elif is_vector(kind):
        found = vector_alignment(element.size, kind.length)
    else:
        stride = kind.stride
        if is_matrix(kind) and stride < element.stride:  # row-major
            own = vector_alignment(stride, kind.length)
            stride = element.stride
        else:
            own = _alignment(element, least, known)
        found = max(own, least)
        if own == 0 or stride % found:
            found = 0
    known[id(kind)] = found
    return found


def _struct_alignment(kind: Type, least: int, known: dict[int, int]) -> int:
    found, end = least, 0
    for _, at, member in sorted(kind.members, key=lambda each: each[1]):
        own = _alignment(member, least, known)
        vector = is_vector(member)  # which needs only the alignment of its scalars
        if not own or at < end or at % (member.stride if vector else own):
            return 0
        found = max(found, own)
        end = at + member.size
        if not vector:
            end += -end % own  # nothing may lie in its padding
    return found


def _straddles(kind: Type, at: int, seen: set[tuple[int, int]]) -> Iterator[bool]:
    """For each vector, and each offset modulo 16 that it has: whether it crosses a multiple."""
    if (id(kind), at) in seen or is_matrix(kind):
        return
    seen.add((id(kind), at))
    if is_vector(kind):
        yield at > 0 and at + kind.size > 16
    elif kind.element:
        for i in range(min(kind.length or 16, 16)):
            yield from _straddles(kind.element, (at + i * kind.stride) % 16, seen)
    for _, offset, member in kind.members:
        yield from _straddles(member, (at + offset) % 16, seen)

"""The optional features that a device is opened with, for users' kernels, if it has them."""

from collections.abc import Collection
from typing import NamedTuple

from vknorm._runtime import _native
from vknorm._shaders import matrices


class Structure(NamedTuple):
    """A VkPhysicalDevice...Features: where it comes from, and its members in order."""

    type: int
    since: int | None  # the minor version of Vulkan that has it without the extension
    extension: str
    members: str  # "-" for one that stays off


def _atomics(*kinds: str) -> str:
    return " ".join(f"shader{place}{kind}" for place in ("Buffer", "Shared") for kind in kinds)


def _indexing(how: str) -> str:
    kinds = "UniformBuffer", "SampledImage", "StorageBuffer", "StorageImage"
    return " ".join(f"shader{kind}Array{how}Indexing" for kind in kinds)


STRUCTURES = (
    Structure(
        0, 0, "",
        "- " * 28 + "shaderImageGatherExtended shaderStorageImageExtendedFormats - "
        "shaderStorageImageReadWithoutFormat shaderStorageImageWriteWithoutFormat "
        + _indexing("Dynamic") + " - - shaderFloat64 shaderInt64 shaderInt16",
    ),
    Structure(
        1000083000, 1, "VK_KHR_16bit_storage",
        "storageBuffer16BitAccess uniformAndStorageBuffer16BitAccess storagePushConstant16",
    ),
    Structure(
        1000120000, 1, "VK_KHR_variable_pointers", "variablePointersStorageBuffer variablePointers"
    ),
    Structure(
        1000177000, 2, "VK_KHR_8bit_storage",
        "storageBuffer8BitAccess uniformAndStorageBuffer8BitAccess storagePushConstant8",
    ),
    Structure(1000082000, 2, "VK_KHR_shader_float16_int8", "shaderFloat16 shaderInt8"),
    Structure(1000180000, 2, "VK_KHR_shader_atomic_int64", _atomics("Int64Atomics")),
    Structure(
        1000175000, 2, "VK_KHR_shader_subgroup_extended_types", "shaderSubgroupExtendedTypes"
    ),
    Structure(1000221000, 2, "VK_EXT_scalar_block_layout", "scalarBlockLayout"),
    Structure(
        1000253000, 2, "VK_KHR_uniform_buffer_standard_layout", "uniformBufferStandardLayout"
    ),
    Structure(
        1000211000, 2, "VK_KHR_vulkan_memory_model",
        "vulkanMemoryModel vulkanMemoryModelDeviceScope",
    ),
    Structure(1000257000, 2, "VK_KHR_buffer_device_address", "bufferDeviceAddress"),
    Structure(
        1000161001, 2, "VK_EXT_descriptor_indexing",
        "- - - " + _indexing("NonUniform") + " -" * 12 + " runtimeDescriptorArray",
    ),
    Structure(1000413000, 3, "VK_KHR_maintenance4", "maintenance4"),
    Structure(
        1000225002, 3, "VK_EXT_subgroup_size_control", "subgroupSizeControl computeFullSubgroups"
    ),
    Structure(1000280000, 3, "VK_KHR_shader_integer_dot_product", "shaderIntegerDotProduct"),
    Structure(
        1000325000, 3, "VK_KHR_zero_initialize_workgroup_memory",
        "shaderZeroInitializeWorkgroupMemory",
    ),
    Structure(
        1000260000, None, "VK_EXT_shader_atomic_float",
        _atomics("Float32Atomics", "Float32AtomicAdd", "Float64Atomics", "Float64AtomicAdd")
        + " shaderImageFloat32Atomics shaderImageFloat32AtomicAdd",
    ),
    Structure(
        1000273000, None, "VK_EXT_shader_atomic_float2",
        _atomics(
            "Float16Atomics", "Float16AtomicAdd", "Float16AtomicMinMax", "Float32AtomicMinMax",
            "Float64AtomicMinMax",
        ) + " shaderImageFloat32AtomicMinMax",
    ),
    Structure(1000068001, None, "VK_EXT_pipeline_robustness", "pipelineRobustness"),
    Structure(
        1000141000, None, "VK_KHR_shader_bfloat16",
        "shaderBFloat16Type shaderBFloat16DotProduct shaderBFloat16CooperativeMatrix",
    ),
    Structure(
        1000506000, None, "VK_KHR_cooperative_matrix",
        "cooperativeMatrix cooperativeMatrixRobustBufferAccess",
    ),
    Structure(
        1000593000, None, "VK_NV_cooperative_matrix2",
        "cooperativeMatrixWorkgroupScope cooperativeMatrixFlexibleDimensions "
        "cooperativeMatrixReductions cooperativeMatrixConversions "
        "cooperativeMatrixPerElementOperations cooperativeMatrixTensorAddressing "
        "cooperativeMatrixBlockLoads",
    ),
)  # fmt: skip
# Extensions without a structure that SPIR-V may rely on -> the minor version that has them anyway.
PLAIN_EXTENSIONS: dict[str, int | None] = {
    "VK_KHR_storage_buffer_storage_class": 1,
    "VK_KHR_relaxed_block_layout": 1,
    "VK_KHR_shader_non_semantic_info": 3,
}
# For each feature, the function that lists the shapes which it brings, and their structure's type.
_MATRIX_LISTS = {
    "cooperativeMatrix": ("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR", 1000506001),
    "cooperativeMatrixFlexibleDimensions": (
        "vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV",
        1000593001,
    ),
}


def _offered(minor: int, extensions: Collection[str]) -> list[Structure]:
    """Vulkan 1.0 can be asked only for the first."""
    core = [s for s in STRUCTURES if s.since is not None and s.since <= minor]
    return core + [s for s in STRUCTURES if minor and s not in core and s.extension in extensions]


def supported(
    instance: _native.Instance, index: int, minor: int, extensions: Collection[str]
) -> set[str]:
    found = {
        name
        for structure in _offered(minor, extensions)
        for name, has in zip(
            structure.members.split(), instance.features(index, structure.type), strict=False
        )
        if has and name != "-"
    }
    if "vulkanMemoryModelDeviceScope" not in found:
        found.discard("vulkanMemoryModel")  # alone, it would forbid the atomics of GLSL
    return found


def matrix_products(
    instance: _native.Instance, index: int, features: Collection[str]
) -> tuple[matrices.MatrixProduct, ...]:
    found: list[matrices.MatrixProduct] = []
    for feature, (function, structure) in _MATRIX_LISTS.items():
        if feature in features:
            rows = instance.matrix_shapes(index, function, structure)
            found += matrices.offered(rows, is_flexible=feature != "cooperativeMatrix")
    return tuple(found)


def request(
    features: Collection[str], minor: int, extensions: Collection[str]
) -> tuple[list[str], list[tuple[int, list[int]]]]:
    """The extensions and the structures that switch `features` on."""
    offered = _offered(minor, extensions)
    flags = [(s.type, [int(name in features) for name in s.members.split()]) for s in offered]
    wanted = {s.extension: s.since for s in offered}
    wanted |= {name: since for name, since in PLAIN_EXTENSIONS.items() if name in extensions}
    return [name for name, since in wanted.items() if since is None or since > minor], flags

// The optional features that users' kernels may need, by Vulkan's names.
#pragma once

#include "common.h"

// One of Vulkan's structures of features: its header, and then nothing but flags.
typedef union {
    VkBaseOutStructure header;
    VkPhysicalDeviceFeatures2 largest;
} Flags;

typedef struct {
    const char *name;
    VkStructureType type;
    size_t offset;
} Feature;

#define IN(name, structure, type) \
    {#name, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type, offsetof(VkPhysicalDevice##structure, name)}
#define CORE(name) \
    {#name, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, \
     offsetof(VkPhysicalDeviceFeatures2, features.name)}
#define STORAGE_16(name) IN(name, 16BitStorageFeatures, 16BIT_STORAGE_FEATURES)
#define STORAGE_8(name) IN(name, 8BitStorageFeatures, 8BIT_STORAGE_FEATURES)
#define POINTERS(name) IN(name, VariablePointersFeatures, VARIABLE_POINTERS_FEATURES)
#define NARROW(name) IN(name, ShaderFloat16Int8Features, SHADER_FLOAT16_INT8_FEATURES)
#define MODEL(name) IN(name, VulkanMemoryModelFeatures, VULKAN_MEMORY_MODEL_FEATURES)
#define ATOMIC(kind, ...) IN(shaderBuffer##kind, __VA_ARGS__), IN(shaderShared##kind, __VA_ARGS__)
#define ATOMIC_FLOAT(kind) \
    ATOMIC(kind, ShaderAtomicFloatFeaturesEXT, SHADER_ATOMIC_FLOAT_FEATURES_EXT)
#define ATOMIC_FLOAT_2(kind) \
    ATOMIC(kind, ShaderAtomicFloat2FeaturesEXT, SHADER_ATOMIC_FLOAT_2_FEATURES_EXT)

static const Feature FEATURES[] = {
    CORE(shaderFloat64), CORE(shaderInt64), CORE(shaderInt16),
    NARROW(shaderFloat16), NARROW(shaderInt8),
    STORAGE_16(storageBuffer16BitAccess), STORAGE_16(uniformAndStorageBuffer16BitAccess),
    STORAGE_16(storagePushConstant16),
    STORAGE_8(storageBuffer8BitAccess), STORAGE_8(uniformAndStorageBuffer8BitAccess),
    STORAGE_8(storagePushConstant8),
    POINTERS(variablePointersStorageBuffer), POINTERS(variablePointers),
    MODEL(vulkanMemoryModel), MODEL(vulkanMemoryModelDeviceScope),
    ATOMIC(Int64Atomics, ShaderAtomicInt64Features, SHADER_ATOMIC_INT64_FEATURES),
    ATOMIC_FLOAT(Float32Atomics), ATOMIC_FLOAT(Float32AtomicAdd),
    ATOMIC_FLOAT(Float64Atomics), ATOMIC_FLOAT(Float64AtomicAdd),
    ATOMIC_FLOAT_2(Float16Atomics), ATOMIC_FLOAT_2(Float16AtomicAdd),
    ATOMIC_FLOAT_2(Float16AtomicMinMax), ATOMIC_FLOAT_2(Float32AtomicMinMax),
    ATOMIC_FLOAT_2(Float64AtomicMinMax),
    IN(shaderSubgroupExtendedTypes, ShaderSubgroupExtendedTypesFeatures,
       SHADER_SUBGROUP_EXTENDED_TYPES_FEATURES),
    IN(scalarBlockLayout, ScalarBlockLayoutFeatures, SCALAR_BLOCK_LAYOUT_FEATURES),
    IN(maintenance4, Maintenance4Features, MAINTENANCE_4_FEATURES),
    IN(shaderIntegerDotProduct, ShaderIntegerDotProductFeatures,
       SHADER_INTEGER_DOT_PRODUCT_FEATURES),
    IN(shaderZeroInitializeWorkgroupMemory, ZeroInitializeWorkgroupMemoryFeatures,
       ZERO_INITIALIZE_WORKGROUP_MEMORY_FEATURES),
};

// What a device is created with. The first structure is Vulkan 1.0's, and the others follow it.
typedef struct {
    Flags structures[COUNT(FEATURES)];
    const char *extensions[64];
    uint32_t structure_count, extension_count;
} Request;

static const Feature *feature_named(const char *name) {
    for (size_t i = 0; i < COUNT(FEATURES); i++)
        if (same(name, FEATURES[i].name)) return &FEATURES[i];
    return NULL;
}

static void request_extension(Request *request, const char *name) {
    for (uint32_t i = 0; i < request->extension_count; i++)
        if (same(request->extensions[i], name)) return;
    if (request->extension_count == COUNT(request->extensions)) fail("too many extensions");
    request->extensions[request->extension_count++] = name;
}

// Returns its flag, in a structure that joins the chain if it is new.
static VkBool32 *flag_of(Request *request, const Feature *feature) {
    Flags *flags = request->structures, *end = flags + request->structure_count;
    while (flags < end && flags->header.sType != feature->type) flags++;
    if (flags == end) {
        flags->header.sType = feature->type;
        flags[-1].header.pNext = &flags->header;
        request->structure_count++;
    }
    return (VkBool32 *)((char *)flags + feature->offset);
}

static void begin_request(Request *request) {
    memset(request, 0, sizeof *request);
    request->structures[request->structure_count++].header.sType =
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
}

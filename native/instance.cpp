#include "instance.hpp"

#include <algorithm>
#include <set>

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

VULKAN_HPP_DEFAULT_DISPATCH_LOADER_DYNAMIC_STORAGE

namespace nb = nanobind;

namespace vknorm {

bool abandoned = false;

namespace {

// Newer than Kompute's Vulkan headers. Without them the loader hides MoltenVK.
constexpr const char* PORTABILITY_ENUMERATION = "VK_KHR_portability_enumeration";
constexpr VkInstanceCreateFlags ENUMERATE_PORTABILITY = 1;
constexpr const char* LAYER_SETTINGS = "VK_EXT_layer_settings";
constexpr uint32_t NEWEST_VULKAN = VK_MAKE_VERSION(1, 3, 0);

// VkLayerSettingsCreateInfoEXT, with the one setting that stops Metal from reassociating sums.
struct SafeMath {
    uint32_t type = 1000496000;
    const void* next = nullptr;
    uint32_t count = 1;
    const void* settings = &setting;
    struct {
        const char *layer, *name;
        uint32_t type, count;
        const int32_t* values;
    } setting{"MoltenVK", "MVK_CONFIG_FAST_MATH_ENABLED", 1, 1, &never};
    int32_t never = 0;
};

std::set<std::string> names(const std::vector<vk::ExtensionProperties>& extensions) {
    std::set<std::string> result;
    for (const auto& extension : extensions) result.insert(extension.extensionName.data());
    return result;
}

template <typename T>
T query(vk::PhysicalDevice device) {
    T properties;
    vk::PhysicalDeviceProperties2 chain;
    chain.pNext = &properties;
    device.getProperties2(&chain);
    return properties;
}

// What only a Vulkan 1.1 query can tell.
void describe_extended(vk::PhysicalDevice device, uint32_t version, const std::set<std::string>& has,
                       nb::dict& d) {
    auto subgroup = query<vk::PhysicalDeviceSubgroupProperties>(device);
    d["subgroup_size"] = subgroup.subgroupSize;
    if (subgroup.supportedStages & vk::ShaderStageFlagBits::eCompute)
        d["subgroup_operations"] = uint32_t(subgroup.supportedOperations);
    d["max_allocation"] =
        query<vk::PhysicalDeviceMaintenance3Properties>(device).maxMemoryAllocationSize;
    if (has.count(VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME))
        d["import_alignment"] = query<vk::PhysicalDeviceExternalMemoryHostPropertiesEXT>(device)
                                    .minImportedHostPointerAlignment;
    if (version >= VK_API_VERSION_1_2 || has.count(VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME))
        d["can_preserve_nan"] = bool(
            query<vk::PhysicalDeviceFloatControlsProperties>(device).shaderSignedZeroInfNanPreserveFloat32);
    if (version >= NEWEST_VULKAN || has.count(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME))
        d["max_subgroup_size"] =
            query<vk::PhysicalDeviceSubgroupSizeControlPropertiesEXT>(device).maxSubgroupSize;
    if (version >= VK_API_VERSION_1_2 || has.count(VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME)) {
        auto driver = query<vk::PhysicalDeviceDriverProperties>(device);
        d["driver"] = std::string(driver.driverName.data()) + " " + driver.driverInfo.data();
        d["driver_id"] = uint32_t(driver.driverID);
    }
    if (has.count(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
        d["cores"] = query<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV>(device).shaderSMCount;
    if (has.count(VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME)) {
        auto core = query<vk::PhysicalDeviceShaderCorePropertiesAMD>(device);
        d["cores"] = core.shaderEngineCount * core.shaderArraysPerEngineCount *
                     core.computeUnitsPerShaderArray;
    }
}

void describe_memory(vk::PhysicalDevice device, nb::dict& d) {
    auto memory = device.getMemoryProperties();
    nb::list types, families;
    for (uint32_t i = 0; i < memory.memoryTypeCount; i++) {
        const auto& type = memory.memoryTypes[i];
        types.append(std::make_pair(uint32_t(type.propertyFlags),
                                    memory.memoryHeaps[type.heapIndex].size));
    }
    for (const auto& family : device.getQueueFamilyProperties())
        families.append(std::make_pair(uint32_t(family.queueFlags), family.timestampValidBits));
    d["memory_types"] = types;
    d["queue_families"] = families;
}

// Those that only users' kernels can reach.
nb::dict other_limits(const vk::PhysicalDeviceLimits& limits) {
    nb::dict d;
#define LIMIT(name) d[#name] = limits.name
    LIMIT(maxBoundDescriptorSets);
    LIMIT(maxPerStageResources);
    LIMIT(maxPerStageDescriptorUniformBuffers);
    LIMIT(maxPerStageDescriptorStorageImages);
    LIMIT(maxPerStageDescriptorSampledImages);
    LIMIT(maxPerStageDescriptorSamplers);
    LIMIT(maxUniformBufferRange);
    LIMIT(maxImageDimension1D);
    LIMIT(maxImageDimension2D);
    LIMIT(maxImageDimension3D);
    LIMIT(maxComputeWorkGroupSize[1]);
    LIMIT(maxComputeWorkGroupSize[2]);
    LIMIT(maxComputeWorkGroupCount[1]);
    LIMIT(maxComputeWorkGroupCount[2]);
#undef LIMIT
    return d;
}

}  // namespace

Instance::Instance(const std::string& loader) {
    // Never closed: drivers leave threads and exit handlers behind that run its code.
    auto* library = new vk::DynamicLoader(loader);
    auto entry = library->getProcAddress<PFN_vkGetInstanceProcAddr>("vkGetInstanceProcAddr");
    if (!entry) throw std::runtime_error(loader + " is not a Vulkan loader");
    VULKAN_HPP_DEFAULT_DISPATCHER = vk::DispatchLoaderDynamic();
    VULKAN_HPP_DEFAULT_DISPATCHER.init(entry);
    if (VULKAN_HPP_DEFAULT_DISPATCHER.vkEnumerateInstanceVersion)
        version_ = std::min(vk::enumerateInstanceVersion(), NEWEST_VULKAN);

    vk::ApplicationInfo application("vknorm", 0, "Kompute", 0, version_);
    vk::InstanceCreateInfo info({}, &application);
    auto offered = names(vk::enumerateInstanceExtensionProperties());
    std::vector<const char*> extensions;
    if (offered.count(PORTABILITY_ENUMERATION)) {
        info.flags = vk::InstanceCreateFlags(ENUMERATE_PORTABILITY);
        extensions.push_back(PORTABILITY_ENUMERATION);
    }
    SafeMath safe_math;
    if ((safe_math_ = offered.count(LAYER_SETTINGS))) {
        info.pNext = &safe_math;
        extensions.push_back(LAYER_SETTINGS);
    }
    info.setEnabledExtensionCount(uint32_t(extensions.size())).setPpEnabledExtensionNames(extensions.data());
    instance_ = vk::createInstance(info);
    VULKAN_HPP_DEFAULT_DISPATCHER.init(instance_);
    try {
        devices = instance_.enumeratePhysicalDevices();
    } catch (...) {
        instance_.destroy(NO_ALLOCATOR);
        throw;
    }
}

Instance::~Instance() {
    if (!abandoned) instance_.destroy(NO_ALLOCATOR);
}

std::array<VkBool32, 64> Instance::features(size_t index, uint32_t type) const {
    Features wanted{type};
    vk::PhysicalDeviceFeatures2 chain;
    chain.pNext = &wanted;
    if (type) devices.at(index).getFeatures2(&chain);
    else devices.at(index).getFeatures(reinterpret_cast<vk::PhysicalDeviceFeatures*>(&wanted.flags));
    return wanted.flags;
}

std::vector<std::array<uint32_t, 10>> Instance::matrix_shapes(size_t index, const std::string& function,
                                                              uint32_t type) const {
    struct Shape {
        uint32_t type;
        void* next = nullptr;
        std::array<uint32_t, 10> members{};
    };
    using Lister = VkResult(VKAPI_PTR*)(VkPhysicalDevice, uint32_t*, Shape*);
    auto list = reinterpret_cast<Lister>(instance_.getProcAddr(function));
    auto device = static_cast<VkPhysicalDevice>(devices.at(index));
    uint32_t count = 0;
    if (!list || list(device, &count, nullptr) != VK_SUCCESS) return {};
    std::vector<Shape> shapes(count, Shape{type});
    if (list(device, &count, shapes.data()) != VK_SUCCESS) return {};
    std::vector<std::array<uint32_t, 10>> found;
    for (uint32_t i = 0; i < count; i++) found.push_back(shapes[i].members);
    return found;
}

float Instance::timestamp_period(size_t index) const {
    return devices.at(index).getProperties().limits.timestampPeriod;
}

nb::list Instance::describe() const {
    nb::list result;
    for (auto device : devices) {
        auto properties = device.getProperties();
        const auto& limits = properties.limits;
        auto extensions = names(device.enumerateDeviceExtensionProperties());
        nb::dict d;
        nb::list extension_names;
        for (const auto& name : extensions) extension_names.append(name);
        d["extensions"] = extension_names;
        d["name"] = std::string(properties.deviceName.data());
        d["type"] = uint32_t(properties.deviceType);
        d["vendor_id"] = properties.vendorID;
        d["device_id"] = properties.deviceID;
        d["api_version"] = properties.apiVersion;
        d["driver_version"] = properties.driverVersion;
        d["max_invocations"] =
            std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
        d["max_workgroups"] = limits.maxComputeWorkGroupCount[0];
        d["max_shared_bytes"] = limits.maxComputeSharedMemorySize;
        d["max_push_bytes"] = limits.maxPushConstantsSize;
        d["max_bindings"] = limits.maxPerStageDescriptorStorageBuffers;
        d["max_binding_bytes"] = limits.maxStorageBufferRange;
        d["usable_version"] = std::min(version_, properties.apiVersion);
        d["other_limits"] = other_limits(limits);
        d["asked_for_safe_math"] = safe_math_;
        describe_memory(device, d);
        if (auto usable = std::min(version_, properties.apiVersion); usable >= VK_API_VERSION_1_1)
            describe_extended(device, usable, extensions, d);
        result.append(d);
    }
    return result;
}

}  // namespace vknorm

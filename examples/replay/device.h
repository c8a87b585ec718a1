// Finding a device that meets the plan's requirements, and opening it.
#pragma once

#include "optional.h"
#include "reading.h"

// Looked up, so that the program also starts with a Vulkan 1.0 loader.
#define LOOK_UP(instance, name) ((PFN_##name)vkGetInstanceProcAddr(instance, #name))

typedef struct {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice handle;
    uint32_t family;
} Device;

// A list among the requirements that version 1 does not have.
static const cJSON *names_needed(const Plan *plan, const char *key) {
    static const cJSON none;
    return plan->version > 1 ? list(plan->needs, key) : &none;
}

static uint32_t vulkan_version(const Plan *plan) {
    uint32_t minor = element(plan->needs, "vulkan_version", 1);
    if (element(plan->needs, "vulkan_version", 0) != 1 || minor > 1023)
        fail("\"vulkan_version\" must be that of a Vulkan 1");
    return VK_MAKE_API_VERSION(0, 1, minor, 0);
}

// Of a device or, if that is VK_NULL_HANDLE, of the instance.
static bool has_extension(VkPhysicalDevice device, const char *name) {
    uint32_t count;
    CHECK(device ? vkEnumerateDeviceExtensionProperties(device, NULL, &count, NULL)
                 : vkEnumerateInstanceExtensionProperties(NULL, &count, NULL));
    VkExtensionProperties *extensions = zeros(count, sizeof *extensions);
    CHECK(device ? vkEnumerateDeviceExtensionProperties(device, NULL, &count, extensions)
                 : vkEnumerateInstanceExtensionProperties(NULL, &count, extensions));
    bool found = false;
    for (uint32_t i = 0; i < count; i++) found |= same(extensions[i].extensionName, name);
    free(extensions);
    return found;
}

static bool has_feature(const Device *device, const Plan *plan, const Feature *feature) {
    if (!feature) return false;
    Request query;
    begin_request(&query);
    const VkBool32 *answer = flag_of(&query, feature);
    if (vulkan_version(plan) < VK_API_VERSION_1_1)
        vkGetPhysicalDeviceFeatures(device->physical, &query.structures->largest.features);
    else
        LOOK_UP(device->instance, vkGetPhysicalDeviceFeatures2)(device->physical,
                                                                &query.structures->largest);
    return *answer;
}

static bool has_subgroups(const Device *device, uint64_t operations) {
    VkPhysicalDeviceSubgroupProperties subgroups = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
    VkPhysicalDeviceProperties2 chain = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &subgroups};
    PFN_vkGetPhysicalDeviceProperties2 query =
        LOOK_UP(device->instance, vkGetPhysicalDeviceProperties2);
    if (query) query(device->physical, &chain);
    return (subgroups.supportedOperations & operations) == operations &&
           (subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT);
}

// Returns the first limit that is too low, or NULL.
static const char *unmet_limit(const VkPhysicalDeviceLimits *limits, const Plan *plan) {
    const struct { const char *key; uint32_t most; } offered[] = {
        {"workgroup_size", limits->maxComputeWorkGroupInvocations},
        {"workgroup_size", limits->maxComputeWorkGroupSize[0]},
        {"shared_memory_size", limits->maxComputeSharedMemorySize},
        {"push_size", limits->maxPushConstantsSize},
        {"binding_count", limits->maxPerStageDescriptorStorageBuffers},
    };
    for (size_t i = 0; i < COUNT(offered); i++)
        if (number(plan->needs, offered[i].key) > offered[i].most) return offered[i].key;
    for (int i = 0; i < 2 && plan->version > 1; i++)
        if (element(plan->needs, "workgroup_size_yz", i) > limits->maxComputeWorkGroupSize[i + 1])
            return "workgroup_size_yz";
    if (number(plan->needs, "offset_alignment") % limits->minStorageBufferOffsetAlignment)
        return "offset_alignment";
    // The requirements cover the largest sizes. These need only suit the sizes at hand.
    for (const Dispatch *d = plan->dispatches; d < plan->dispatches + plan->dispatch_count; d++) {
        for (int i = 0; i < 3; i++)
            if (d->grid[i] > limits->maxComputeWorkGroupCount[i])
                return i ? "workgroup_count_yz" : "workgroup_count";
        for (uint32_t i = 0; i < d->pipeline->binding_count; i++)
            if (d->ranges[i].size > limits->maxStorageBufferRange) return "binding_range";
    }
    return NULL;
}

// Returns the first requirement that the device does not meet, or NULL.
static const char *unmet(const Device *device, const VkPhysicalDeviceProperties *properties,
                         const Plan *plan) {
    if (properties->apiVersion < vulkan_version(plan)) return "vulkan_version";
    EACH(name, names_needed(plan, "extensions"))
        if (!has_extension(device->physical, string(name, "extensions"))) return name->valuestring;
    EACH(name, names_needed(plan, "features"))
        if (!has_feature(device, plan, feature_named(string(name, "features"))))
            return name->valuestring;
    uint64_t operations = number(plan->needs, "subgroup_operations");
    if (operations && !has_subgroups(device, operations)) return "subgroup_operations";
    return unmet_limit(&properties->limits, plan);
}

static void create_instance(Device *device, const Plan *plan) {
    // Without these the loader hides MoltenVK.
    const char *portability[] = {VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME,
                                 VK_KHR_GET_PHYSICAL_DEVICE_PROPERTIES_2_EXTENSION_NAME};
    bool portable = has_extension(VK_NULL_HANDLE, portability[0]) &&
                    has_extension(VK_NULL_HANDLE, portability[1]);
    VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = vulkan_version(plan)};
    VkInstanceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .flags = portable ? VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR : 0,
        .pApplicationInfo = &application,
        .enabledExtensionCount = portable ? 2 : 0,
        .ppEnabledExtensionNames = portability};
    CHECK(vkCreateInstance(&info, NULL, &device->instance));
}

static void choose_device(Device *device, const Plan *plan, const char *name) {
    VkPhysicalDevice found[16];
    uint32_t count = COUNT(found);
    const char *lacking = NULL;
    CHECK(vkEnumeratePhysicalDevices(device->instance, &count, found));
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceProperties properties;
        vkGetPhysicalDeviceProperties(device->physical = found[i], &properties);
        if (!strstr(properties.deviceName, name)) continue;
        if ((lacking = unmet(device, &properties, plan))) continue;
        printf("device: %s\n", properties.deviceName);
        return;
    }
    if (lacking) fail("no device meets the plan's %s", lacking);
    fail("no device has \"%s\" in its name", name);
}

static void create_device(Device *device, const Plan *plan) {
    VkQueueFamilyProperties families[16];
    uint32_t count = COUNT(families);
    vkGetPhysicalDeviceQueueFamilyProperties(device->physical, &count, families);
    while (!(families[device->family].queueFlags & VK_QUEUE_COMPUTE_BIT))
        if (++device->family == count) fail("the device has no compute queue");

    Request request;
    begin_request(&request);
    EACH(name, names_needed(plan, "features"))
        *flag_of(&request, feature_named(name->valuestring)) = VK_TRUE;
    EACH(name, names_needed(plan, "extensions")) request_extension(&request, name->valuestring);
    if (has_extension(device->physical, "VK_KHR_portability_subset"))
        request_extension(&request, "VK_KHR_portability_subset");
    // No plan needs this. It keeps a faulty kernel, or a damaged push word, within its buffers.
    VkPhysicalDeviceFeatures offered, *wanted = &request.structures->largest.features;
    vkGetPhysicalDeviceFeatures(device->physical, &offered);
    wanted->robustBufferAccess = offered.robustBufferAccess;

    float priority = 1;
    VkDeviceQueueCreateInfo queue = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
        .queueFamilyIndex = device->family, .queueCount = 1, .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = request.structures->header.pNext,
        .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue,
        .enabledExtensionCount = request.extension_count,
        .ppEnabledExtensionNames = request.extensions,
        .pEnabledFeatures = wanted};
    CHECK(vkCreateDevice(device->physical, &info, NULL, &device->handle));
}

static Device open_device(const Plan *plan, const char *name) {
    Device device = {0};
    create_instance(&device, plan);
    choose_device(&device, plan, name);
    create_device(&device, plan);
    return device;
}

static void close_device(const Device *device) {
    vkDestroyDevice(device->handle, NULL);
    vkDestroyInstance(device->instance, NULL);
}

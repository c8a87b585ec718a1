// The Vulkan loader and instance, and what the physical devices report.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include <kompute/Core.hpp>
#include <nanobind/nanobind.h>

namespace vknorm {

// Spelled out, because the default argument is ambiguous in these Vulkan headers.
constexpr const vk::AllocationCallbacks* NO_ALLOCATOR = nullptr;

// Any VkPhysicalDevice...Features structure. They all have this form, so those that are newer than
// Kompute's Vulkan headers need no other declaration. Type 0 stands for VkPhysicalDeviceFeatures.
struct Features {
    uint32_t type;
    void* next = nullptr;
    std::array<VkBool32, 64> flags{};
};

class Instance {
public:
    // Opens the loader library of that name or path. The last instance made is the one in use.
    explicit Instance(const std::string& loader);
    ~Instance();
    Instance(const Instance&) = delete;

    nanobind::list describe() const;
    std::array<VkBool32, 64> features(size_t index, uint32_t type) const;
    // The members of each structure of that type which the named function lists. Those of cooperative
    // matrices, with fixed sizes and with flexible ones, both have room for ten.
    std::vector<std::array<uint32_t, 10>> matrix_shapes(size_t index, const std::string& function,
                                                        uint32_t type) const;
    float timestamp_period(size_t index) const;

    std::vector<vk::PhysicalDevice> devices;

private:
    vk::Instance instance_;
    uint32_t version_ = VK_API_VERSION_1_0;
    bool safe_math_ = false;
};

// A forked child has the parent's handles but not its driver threads, so it must leak them.
extern bool abandoned;

}  // namespace vknorm

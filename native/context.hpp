// A logical device, and the Kompute tensors and algorithms made on it.
// Every object holds the device, so they can be dropped in any order.
#pragma once

#include <atomic>
#include <tuple>

#include <kompute/Algorithm.hpp>
#include <kompute/Tensor.hpp>

#include "instance.hpp"

namespace vknorm {

// Vulkan objects alive in this process, by kind.
struct Census {
    std::atomic<int64_t> devices{0}, buffers{0}, images{0}, pipelines{0}, sequences{0},
        descriptor_pools{0};
};
extern Census census;

// Owns `object` and counts it. `keep` is destroyed after it.
template <typename T, typename Keep = int>
std::shared_ptr<T> counted(T* object, std::atomic<int64_t>& count, Keep keep = {}) {
    count++;
    return std::shared_ptr<T>(object, [&count, keep](T* dying) {
        count--;
        if (!abandoned) delete dying;
    });
}

struct Buffer {
    std::shared_ptr<kp::Tensor> tensor;
    vk::DeviceAddress address = 0;  // 0 if it has none
    const std::shared_ptr<kp::Tensor>& live() const;
};

// A position in a buffer. It sees the buffer's release.
struct Span {
    std::shared_ptr<Buffer> buffer;
    vk::DeviceSize offset;
    mutable uint64_t used = 0;  // the last submission that touches it
    vk::DescriptorBufferInfo range(vk::DeviceSize start, vk::DeviceSize bytes) const;
    vk::DeviceAddress address(vk::DeviceSize start) const;
};

// Kompute has no images. What one holds lasts only for a dispatch.
struct Image : std::enable_shared_from_this<Image> {
    std::shared_ptr<vk::Device> device;
    vk::Extent3D extent;
    vk::UniqueDeviceMemory memory;
    vk::UniqueImage image;
    vk::UniqueImageView view;
};

struct Pipeline : std::enable_shared_from_this<Pipeline> {
    // (set, binding, VkDescriptorType), in order. An array of bindings has one for each element.
    using Binding = std::tuple<uint32_t, uint32_t, uint32_t>;
    std::shared_ptr<vk::Device> device;
    std::vector<Binding> bindings;
    std::vector<vk::UniqueDescriptorSetLayout> sets;
    std::unique_ptr<kp::Algorithm> algorithm;
};

class Context {
public:
    Context(std::shared_ptr<Instance> instance, size_t index, uint32_t family,
            const std::vector<std::string>& extensions,
            const std::vector<std::pair<uint32_t, std::vector<VkBool32>>>& features);

    // Bit masks of the memory types that can back a buffer, and an import of those host pages.
    uint32_t buffer_types() const;
    uint32_t import_types(uintptr_t address) const;

    std::shared_ptr<Buffer> allocate(vk::DeviceSize bytes, uint32_t type, bool mapped) const;
    std::shared_ptr<Buffer> import_pages(uintptr_t address, vk::DeviceSize bytes, uint32_t type,
                                         nanobind::object owner) const;
    void flush(const Span& span, vk::DeviceSize bytes) const;
    void invalidate(const Span& span, vk::DeviceSize bytes) const;
    // `robust` has the VK_EXT_pipeline_robustness behaviours of buffers and images, or zeros.
    std::shared_ptr<Pipeline> pipeline(nanobind::bytes spirv, const std::string& entry,
                                       const std::vector<uint32_t>& constants,
                                       const std::vector<Pipeline::Binding>& bindings,
                                       uint32_t push_words, uint32_t stage_flags,
                                       std::array<uint32_t, 2> robust) const;

    uint32_t format_features(uint32_t format) const;
    // `choose` picks a memory type from a bit mask.
    std::shared_ptr<Image> image(uint32_t axes, uint32_t format, std::array<uint32_t, 3> extent,
                                 bool storage, nanobind::callable choose) const;

    std::shared_ptr<vk::PhysicalDevice> physical;
    std::shared_ptr<vk::Device> device;
    uint32_t family;

private:
    // This is null unless the device was opened with buffer addresses.
    PFN_vkGetBufferDeviceAddress address_of_ = nullptr;
};

}  // namespace vknorm

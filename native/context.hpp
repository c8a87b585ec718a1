// A logical device, and the Kompute tensors and algorithms made on it.
// Every object holds the device, so they can be dropped in any order.
#pragma once

#include <atomic>

#include <kompute/Algorithm.hpp>
#include <kompute/Tensor.hpp>

#include "instance.hpp"

namespace vknorm {

// Vulkan objects alive in this process, by kind.
struct Census {
    std::atomic<int64_t> devices{0}, buffers{0}, pipelines{0}, sequences{0}, descriptor_pools{0};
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
    const std::shared_ptr<kp::Tensor>& live() const;
};

// A position in a buffer. It sees the buffer's release.
struct Span {
    std::shared_ptr<Buffer> buffer;
    vk::DeviceSize offset;
    mutable uint64_t used = 0;  // the last submission that touches it
};

struct Pipeline {
    std::shared_ptr<kp::Algorithm> algorithm;
};

class Context {
public:
    Context(std::shared_ptr<Instance> instance, size_t index, uint32_t family,
            const std::vector<std::string>& extensions, bool int64);

    // Bit masks of the memory types that can back a buffer, and an import of those host pages.
    uint32_t buffer_types() const;
    uint32_t import_types(uintptr_t address) const;

    std::shared_ptr<Buffer> allocate(vk::DeviceSize bytes, uint32_t type, bool mapped) const;
    std::shared_ptr<Buffer> import_pages(uintptr_t address, vk::DeviceSize bytes, uint32_t type,
                                         nanobind::object owner) const;
    void flush(const Span& span, vk::DeviceSize bytes) const;
    void invalidate(const Span& span, vk::DeviceSize bytes) const;
    Pipeline pipeline(nanobind::bytes spirv, const std::vector<uint32_t>& constants,
                      uint32_t bindings, uint32_t push_words) const;

    std::shared_ptr<vk::PhysicalDevice> physical;
    std::shared_ptr<vk::Device> device;
    uint32_t family;
};

}  // namespace vknorm

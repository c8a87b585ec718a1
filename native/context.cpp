#include "context.hpp"

#include <cstring>

namespace nb = nanobind;

namespace vknorm {

Census census;

using Types = kp::Tensor::TensorTypes;

const std::shared_ptr<kp::Tensor>& Buffer::live() const {
    if (!tensor) throw std::runtime_error("the buffer was released");
    return tensor;
}

Context::Context(std::shared_ptr<Instance> instance, size_t index, uint32_t family,
                 const std::vector<std::string>& extensions, bool int64)
    : physical(std::make_shared<vk::PhysicalDevice>(instance->devices.at(index))), family(family) {
    std::vector<const char*> names;
    for (const auto& name : extensions) names.push_back(name.c_str());
    float priority = 1;
    vk::DeviceQueueCreateInfo queue({}, family, 1, &priority);
    vk::DeviceCreateInfo info({}, 1, &queue, 0, nullptr, uint32_t(names.size()), names.data());
    auto features = vk::PhysicalDeviceFeatures().setShaderInt64(int64);
    info.pEnabledFeatures = &features;
    device.reset(new vk::Device(physical->createDevice(info)), [instance](vk::Device* dying) {
        census.devices--;
        if (!abandoned) dying->destroy(NO_ALLOCATOR);
        delete dying;
    });
    census.devices++;
}

uint32_t Context::buffer_types() const {
    using Usage = vk::BufferUsageFlagBits;
    auto probe = device->createBufferUnique(
        {{}, 16, Usage::eStorageBuffer | Usage::eTransferSrc | Usage::eTransferDst});
    return device->getBufferMemoryRequirements(*probe).memoryTypeBits;
}

uint32_t Context::import_types(uintptr_t address) const {
    auto kind = vk::ExternalMemoryHandleTypeFlagBits::eHostAllocationEXT;
    return device->getMemoryHostPointerPropertiesEXT(kind, reinterpret_cast<void*>(address))
        .memoryTypeBits;
}

std::shared_ptr<Buffer> Context::allocate(vk::DeviceSize bytes, uint32_t type, bool mapped) const {
    auto kind = mapped ? Types::eHost : Types::eStorage;
    auto* tensor = new kp::Tensor(physical, device, bytes, kind, type, nullptr);
    return std::make_shared<Buffer>(Buffer{counted(tensor, census.buffers)});
}

std::shared_ptr<Buffer> Context::import_pages(uintptr_t address, vk::DeviceSize bytes,
                                              uint32_t type, nb::object owner) const {
    auto* pages = reinterpret_cast<void*>(address);
    auto* tensor = new kp::Tensor(physical, device, bytes, Types::eStorage, type, pages);
    // The owner of the pages must outlive work in flight, even when a wait is interrupted.
    return std::make_shared<Buffer>(Buffer{counted(tensor, census.buffers, std::move(owner))});
}

void Context::flush(const Span& span, vk::DeviceSize bytes) const {
    device->flushMappedMemoryRanges({{span.buffer->live()->memory(), span.offset, bytes}});
}

void Context::invalidate(const Span& span, vk::DeviceSize bytes) const {
    device->invalidateMappedMemoryRanges({{span.buffer->live()->memory(), span.offset, bytes}});
}

Pipeline Context::pipeline(nb::bytes spirv, const std::vector<uint32_t>& constants,
                           uint32_t bindings, uint32_t push_words) const {
    std::vector<uint32_t> words(spirv.size() / sizeof(uint32_t));
    std::memcpy(words.data(), spirv.c_str(), words.size() * sizeof(uint32_t));
    nb::gil_scoped_release release;
    auto algorithm = counted(new kp::Algorithm(device), census.pipelines);
    algorithm->buildUnbound(words, constants, bindings, push_words);
    return {algorithm};
}

}  // namespace vknorm

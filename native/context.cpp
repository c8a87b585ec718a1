#include "context.hpp"

#include <cstring>
#include <list>

namespace nb = nanobind;

namespace vknorm {

Census census;

using Types = kp::Tensor::TensorTypes;

// VkPipelineRobustnessCreateInfoEXT, which is newer than Kompute's Vulkan headers.
struct Robustness {
    uint32_t type = 1000068000;
    const void* next = nullptr;
    uint32_t storage_buffers, uniform_buffers, vertex_inputs = 0, images;
};

const std::shared_ptr<kp::Tensor>& Buffer::live() const {
    if (!tensor) throw std::runtime_error("the buffer was released");
    return tensor;
}

vk::DescriptorBufferInfo Span::range(vk::DeviceSize start, vk::DeviceSize bytes) const {
    auto whole = buffer->live()->constructDescriptorBufferInfo();
    if (offset + start + bytes > whole.range) throw std::out_of_range("past the buffer's end");
    return {whole.buffer, offset + start, bytes};
}

vk::DeviceAddress Span::address(vk::DeviceSize start) const {
    if (!buffer->address) throw std::invalid_argument("the buffer has no address");
    return buffer->address + offset + start;
}

Context::Context(std::shared_ptr<Instance> instance, size_t index, uint32_t family,
                 const std::vector<std::string>& extensions,
                 const std::vector<std::pair<uint32_t, std::vector<VkBool32>>>& features)
    : physical(std::make_shared<vk::PhysicalDevice>(instance->devices.at(index))), family(family) {
    std::vector<const char*> names;
    for (const auto& name : extensions) names.push_back(name.c_str());
    float priority = 1;
    vk::DeviceQueueCreateInfo queue({}, family, 1, &priority);
    vk::DeviceCreateInfo info({}, 1, &queue, 0, nullptr, uint32_t(names.size()), names.data());
    std::list<Features> enabled;
    bool has_addresses = false;
    for (const auto& [type, flags] : features) {
        if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES) has_addresses = flags.at(0);
        auto& next = enabled.emplace_back(Features{type, const_cast<void*>(info.pNext)});
        for (size_t i = 0; i < flags.size(); i++) next.flags.at(i) = flags[i];
        if (type) info.pNext = &next;
        else info.pEnabledFeatures = reinterpret_cast<vk::PhysicalDeviceFeatures*>(&next.flags);
    }
    device.reset(new vk::Device(physical->createDevice(info)), [instance](vk::Device* dying) {
        census.devices--;
        if (!abandoned) dying->destroy(NO_ALLOCATOR);
        delete dying;
    });
    census.devices++;
    // Before Vulkan 1.2, the function has only its extension's name.
    for (const char* name : {"vkGetBufferDeviceAddressKHR", "vkGetBufferDeviceAddress"})
        if (has_addresses && !address_of_)
            address_of_ = reinterpret_cast<PFN_vkGetBufferDeviceAddress>(device->getProcAddr(name));
}

uint32_t Context::buffer_types() const {
    using Usage = vk::BufferUsageFlagBits;
    auto usage = Usage::eStorageBuffer | Usage::eUniformBuffer | Usage::eTransferSrc | Usage::eTransferDst;
    if (address_of_) usage |= Usage::eShaderDeviceAddress;
    auto probe = device->createBufferUnique({{}, 16, usage});
    return device->getBufferMemoryRequirements(*probe).memoryTypeBits;
}

uint32_t Context::import_types(uintptr_t address) const {
    auto kind = vk::ExternalMemoryHandleTypeFlagBits::eHostAllocationEXT;
    return device->getMemoryHostPointerPropertiesEXT(kind, reinterpret_cast<void*>(address))
        .memoryTypeBits;
}

std::shared_ptr<Buffer> Context::allocate(vk::DeviceSize bytes, uint32_t type, bool mapped) const {
    auto kind = mapped ? Types::eHost : Types::eStorage;
    auto* tensor = new kp::Tensor(physical, device, bytes, kind, type, nullptr, address_of_ != nullptr);
    auto made = std::make_shared<Buffer>(Buffer{counted(tensor, census.buffers)});
    if (address_of_) {
        VkBufferDeviceAddressInfo info = vk::BufferDeviceAddressInfo(tensor->constructDescriptorBufferInfo().buffer);
        made->address = address_of_(static_cast<VkDevice>(*device), &info);
    }
    return made;
}

std::shared_ptr<Buffer> Context::import_pages(uintptr_t address, vk::DeviceSize bytes,
                                              uint32_t type, nb::object owner) const {
    auto* pages = reinterpret_cast<void*>(address);
    // Users' kernels never get imported pages, so these need no address.
    auto* tensor = new kp::Tensor(physical, device, bytes, Types::eStorage, type, pages, false);
    // The owner of the pages must outlive work in flight, even when a wait is interrupted.
    return std::make_shared<Buffer>(Buffer{counted(tensor, census.buffers, std::move(owner))});
}

void Context::flush(const Span& span, vk::DeviceSize bytes) const {
    device->flushMappedMemoryRanges({{span.buffer->live()->memory(), span.offset, bytes}});
}

void Context::invalidate(const Span& span, vk::DeviceSize bytes) const {
    device->invalidateMappedMemoryRanges({{span.buffer->live()->memory(), span.offset, bytes}});
}

std::shared_ptr<Pipeline> Context::pipeline(nb::bytes spirv, const std::string& entry,
                                            const std::vector<uint32_t>& constants,
                                            const std::vector<Pipeline::Binding>& bindings,
                                            uint32_t push_words, uint32_t stage_flags,
                                            std::array<uint32_t, 2> robust) const {
    std::vector<uint32_t> words(spirv.size() / sizeof(uint32_t));
    std::memcpy(words.data(), spirv.c_str(), words.size() * sizeof(uint32_t));
    nb::gil_scoped_release release;
    std::vector<std::vector<vk::DescriptorSetLayoutBinding>> sets;
    for (auto [set, binding, type] : bindings) {
        sets.resize(set + 1);
        auto& own = sets[set];
        if (!own.empty() && own.back().binding == binding) own.back().descriptorCount++;
        else own.emplace_back(binding, vk::DescriptorType(type), 1, vk::ShaderStageFlagBits::eCompute);
    }
    auto made = counted(new Pipeline, census.pipelines);
    made->device = device;
    made->bindings = bindings;
    std::vector<vk::DescriptorSetLayout> layouts;
    for (const auto& set : sets) {
        made->sets.push_back(device->createDescriptorSetLayoutUnique({{}, uint32_t(set.size()), set.data()}));
        layouts.push_back(*made->sets.back());
    }
    Robustness robustness;
    robustness.storage_buffers = robustness.uniform_buffers = robust[0];
    robustness.images = robust[1];
    made->algorithm = std::make_unique<kp::Algorithm>(device);
    made->algorithm->buildUnbound(words, entry, constants, layouts, push_words, stage_flags,
                                  robust[0] ? &robustness : nullptr);
    return made;
}

uint32_t Context::format_features(uint32_t format) const {
    return uint32_t(physical->getFormatProperties(vk::Format(format)).optimalTilingFeatures);
}

std::shared_ptr<Image> Context::image(uint32_t axes, uint32_t format, std::array<uint32_t, 3> extent,
                                      bool storage, nb::callable choose) const {
    using Usage = vk::ImageUsageFlagBits;
    auto made = counted(new Image, census.images);
    made->device = device;
    made->extent = vk::Extent3D(extent[0], extent[1], extent[2]);
    auto usage = (storage ? Usage::eStorage : Usage::eSampled) | Usage::eTransferSrc | Usage::eTransferDst;
    made->image = device->createImageUnique({{}, vk::ImageType(axes - 1), vk::Format(format), made->extent,
                                             1, 1, vk::SampleCountFlagBits::e1, vk::ImageTiling::eOptimal, usage});
    auto needs = device->getImageMemoryRequirements(*made->image);
    made->memory = device->allocateMemoryUnique({needs.size, nb::cast<uint32_t>(choose(needs.memoryTypeBits))});
    device->bindImageMemory(*made->image, *made->memory, 0);
    made->view = device->createImageViewUnique({{}, *made->image, vk::ImageViewType(axes - 1), vk::Format(format),
                                                {}, {vk::ImageAspectFlagBits::eColor, 0, 1, 0, 1}});
    return made;
}

}  // namespace vknorm

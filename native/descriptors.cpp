#include "descriptors.hpp"

namespace vknorm {

namespace {

constexpr uint32_t SETS_PER_POOL = 128, BUFFERS_PER_POOL = 2048;

}  // namespace

vk::DescriptorSet Descriptors::take(vk::Device device, vk::DescriptorSetLayout layout,
                                    uint32_t buffers, uint32_t others) {
    if (buffers + others > MOST) throw std::invalid_argument("too many descriptors in one set");
    if (!in_use_ || !sets_ || buffers > buffers_ || others > others_) {
        if (in_use_ == pools_.size()) {
            using Type = vk::DescriptorType;
            std::vector<vk::DescriptorPoolSize> sizes{{Type::eStorageBuffer, BUFFERS_PER_POOL}};
            for (auto type : {Type::eUniformBuffer, Type::eStorageImage, Type::eSampledImage,
                              Type::eCombinedImageSampler, Type::eSampler})
                sizes.emplace_back(type, MOST);
            auto pool = device.createDescriptorPoolUnique(
                {{}, SETS_PER_POOL, uint32_t(sizes.size()), sizes.data()});
            pools_.push_back(counted(new auto(std::move(pool)), census.descriptor_pools));
        }
        device.resetDescriptorPool(pools_[in_use_++]->get());
        sets_ = SETS_PER_POOL, buffers_ = BUFFERS_PER_POOL, others_ = MOST;
    }
    sets_--, buffers_ -= buffers, others_ -= others;
    vk::DescriptorSetAllocateInfo info(pools_[in_use_ - 1]->get(), 1, &layout);
    vk::DescriptorSet set;
    kp::check(device.allocateDescriptorSets(&info, &set));
    return set;
}

}  // namespace vknorm

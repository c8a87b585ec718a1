// The descriptor sets of one submission, from pools that are reused when it is done.
#pragma once

#include "context.hpp"

namespace vknorm {

class Descriptors {
public:
    // The most descriptors in one set.
    static constexpr uint32_t MOST = 256;

    // A set with that layout, which has `buffers` storage buffers and `others` of other types.
    vk::DescriptorSet take(vk::Device device, vk::DescriptorSetLayout layout, uint32_t buffers,
                           uint32_t others);
    void reuse() { in_use_ = 0; }

private:
    std::vector<std::shared_ptr<vk::UniqueDescriptorPool>> pools_;
    size_t in_use_ = 0;
    uint32_t sets_ = 0, buffers_ = 0, others_ = 0;  // left in the last pool that is in use
};

}  // namespace vknorm

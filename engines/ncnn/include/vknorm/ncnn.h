// vknorm's kernels in place of ncnn's GroupNorm, InstanceNorm, LayerNorm, RMSNorm and LRN on Vulkan.
#pragma once
#include <cstdint>

namespace ncnn { class Net; }

namespace vknorm {

// Call it before load_param. A net that runs on the CPU keeps ncnn's own layers.
void use_in(ncnn::Net& net);

// Runs of those layers on Vulkan in this process: by vknorm, and left to ncnn's own.
struct Counts { std::uint64_t served, passed_on; };
Counts counts();

}  // namespace vknorm

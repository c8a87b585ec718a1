// vknorm's kernels in place of ncnn's GroupNorm, InstanceNorm, LayerNorm, RMSNorm and LRN on Vulkan.
//
// Each layer writes its own blob, so every named blob keeps its value. No activation is fused.
// The device's limits pick the plans, and VKNORM_PROFILE=minimum forces the most cautious ones.
// ncnn logs "overwrite built-in layer type" for each kind of layer.
//
// These go to ncnn's own layers: bfloat16; a negative eps or alpha, or a k of 0; a norm whose
// parameters give no size; InstanceNorm or LRN of under 3 axes; a blob beyond one binding or grid;
// LRN windows over 7 on large blobs; and a few shapes with planes of under 16 elements.
#pragma once
#include <cstdint>

namespace ncnn { class Net; }

namespace vknorm {

// Call it before load_param. A net that runs on the CPU keeps ncnn's own layers.
void use_in(ncnn::Net& net);

// Runs of those layers on Vulkan in this process: by vknorm, and left to ncnn's own.
// A batch is one run.
struct Counts { std::uint64_t served, passed_on; };
Counts counts();

}  // namespace vknorm

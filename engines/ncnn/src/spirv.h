// Changes to a module before the driver sees it.
#pragma once
#include <cstdint>
#include <vector>

namespace vknorm {

using Words = std::vector<std::uint32_t>;

// Bakes in the specialization constants, by id, and the expressions over them. Some drivers need
// that, and so does ncnn, which takes no gaps between the ids. Our modules have only 32-bit ones.
Words frozen(const Words& code, const Words& constants);

// Asks that NaN and infinity survive float32 arithmetic.
Words preserving_nan(const Words& code);

}  // namespace vknorm

#version 450
// Folds a batch norm into one (scale, shift) pair for each channel. Three macros choose the variant:
//   IMAGES           bind images instead of buffers
//   HALF_STORAGE     the weights, the biases and the result are float16
//   HALF_ARITHMETIC  compute in float16
#if HALF_STORAGE && !IMAGES
#extension GL_EXT_shader_16bit_storage : require
#endif

#if HALF_ARITHMETIC
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define Real float16_t
#else
#define Real float
#endif

#if HALF_STORAGE
#define Stored f16vec2
#define FORMAT rg16f
#else
#define Stored vec2
#define FORMAT rg32f
#endif

layout(local_size_x = 64, local_size_x_id = 0) in;
layout(constant_id = 1) const bool AFFINE = true;
layout(push_constant) uniform Push { int channels; float eps; };

// Each holds a pair for each channel: (mean, variance), (weight, bias) and (scale, shift).
#if IMAGES
layout(binding = 0) uniform sampler2D statistics;
layout(binding = 1) uniform sampler2D affine;
layout(binding = 2, FORMAT) writeonly uniform image2D result;
#define LOAD(from, i) texelFetch(from, ivec2(i, 0), 0).xy
#define STORE(to, i, pair) imageStore(to, ivec2(i, 0), vec4(pair, 0, 0))
#else
layout(binding = 0) readonly buffer Statistics { vec2 statistics[]; };
layout(binding = 1) readonly buffer Affine { Stored affine[]; };
layout(binding = 2) writeonly buffer Result { Stored result[]; };
#define LOAD(from, i) vec2(from[i])
#define STORE(to, i, pair) to[i] = Stored(pair)
#endif

void main() {
    int channel = int(gl_GlobalInvocationID.x);
    if (channel >= channels) return;
    vec2 measured = LOAD(statistics, channel), learned = AFFINE ? LOAD(affine, channel) : vec2(1, 0);
    // A variance may lie outside float16's range, so its root is taken in float32.
    Real scale = Real(learned.x) * Real(inversesqrt(measured.y + eps));
    Real shift = Real(learned.y) - Real(measured.x) * scale;
    STORE(result, channel, vec2(scale, shift));
}

// The common layouts of the output stage in AVX2. They write nothing outside the sample.
#pragma once

#include "pixels/output.h"
#include "platform/simd.h"

namespace fastload {

#ifdef FASTLOAD_X86
// Narrower images take the portable path.
constexpr int kMinVectorWidth = 16;

void write_float_planes_avx2(View image, bool mirrored, const std::vector<Formula>& formulas,
                             float* target);
void write_byte_planes_avx2(View image, bool mirrored, int channels, uint8_t* target);
void write_rgb_avx2(View image, bool mirrored, uint8_t* target);
#endif

}  // namespace fastload

// Pillow's Gaussian blur: three box blurs each way, in whole levels, with the edge repeated.
#pragma once

#include "base/image.h"

namespace fastload {

// Works in place.
void box_blur(View image, double sigma, Buffer& scratch);

// A box of 2 * radius + 1 pixels, each weighing `inner`, and one more at each end that weighs
// `outer`. The weights are out of 2^24.
struct Box {
  int radius;
  uint32_t inner, outer;
};

// The AVX2 kernel holds the sum of a box's levels in an int16.
constexpr int kMaxVectorBoxRadius = 63;
void box_blur_avx2(View image, Box box, Buffer& scratch);

}  // namespace fastload

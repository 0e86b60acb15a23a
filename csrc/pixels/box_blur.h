// Pillow's Gaussian blur: three box blurs each way, in whole levels, with the edge repeated.
#pragma once

#include "base/image.h"
#include "pixels/edit.h"

namespace fastload {

// Works in place.
void box_blur(View image, double sigma, Buffer& scratch);

// Three such boxes have the wanted variance (Gwosdek et al., 2011).
Box box_for(float sigma);

// The AVX2 kernel holds the sum of a box's levels in an int16.
constexpr int kMaxVectorBoxRadius = 63;
void box_blur_avx2(View image, Box box, Buffer& scratch);

}  // namespace fastload

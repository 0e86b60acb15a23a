// Torchvision's Gaussian blur: in floats, on an image reflected at its edges.
#pragma once

#include <vector>

#include "base/image.h"

namespace fastload {

// The weights from the centre outwards, less the tail that adds up to under a hundredth of a level.
std::vector<float> half_kernel(int side, double sigma);

// Works in place. `kernel` has odd sides, and the image is large enough to reflect for it.
void gaussian_blur(View image, Size kernel, double sigma, Buffer& scratch);

}  // namespace fastload

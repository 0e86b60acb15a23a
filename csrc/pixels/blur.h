// Torchvision's Gaussian blur: in floats, on an image reflected at its edges.
#pragma once

#include "base/image.h"

namespace fastload {

// Works in place. `kernel` has odd sides.
// Throws Refusal if the image is too small to reflect.
void gaussian_blur(View image, Size kernel, double sigma, Buffer& scratch);

}  // namespace fastload

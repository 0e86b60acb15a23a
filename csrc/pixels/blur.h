// The two kinds of Gaussian blur. Both work in place.
#pragma once

#include "base/image.h"

namespace fastload {

// Torchvision's: in floats, on an image reflected at its edges. `kernel` has odd sides.
// Throws Refusal if the image is too small to reflect.
void gaussian_blur(View image, Size kernel, double sigma, Buffer& scratch);

// Pillow's: three box blurs each way, in whole levels, with the edge repeated.
void box_blur(View image, double sigma, Buffer& scratch);

}  // namespace fastload

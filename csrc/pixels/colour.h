// Adjusts colours and sharpness, rounding exactly as Pillow or torchvision does.
#pragma once

#include "base/image.h"

namespace fastload {

// Whose arithmetic: Pillow's, or that of either torchvision API on a uint8 tensor.
enum class Library { kPillow, kTensorV1, kTensorV2 };

// All but the last work in place.
void to_grey(View image, Library library);
void adjust_brightness(View image, double factor);
void adjust_saturation(View image, double factor, Library library);
// `is_grey`: the image stands for one channel, which is then its own luma.
void adjust_contrast(View image, double factor, Library library, bool is_grey);
// `turns` is from -0.5 to 0.5.
void adjust_hue(View image, double turns, Library library);
// Keeps the highest `bits` of each level.
void posterize(View image, double bits);
// Inverts the levels that are not below `threshold`.
void solarize(View image, double threshold);
// `target` is another image of the same size.
void adjust_sharpness(View source, View target, double factor, Library library);

}  // namespace fastload

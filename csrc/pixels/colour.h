// Adjusts colours and sharpness on the CPU. pixels/edit.h says what the amounts mean.
#pragma once

#include <array>

#include "base/image.h"
#include "pixels/edit.h"

namespace fastload {

// A new level for each level of each channel.
using LevelTables = std::array<std::array<uint8_t, 256>, 3>;

// All but the last work in place.
void to_grey(View image, Library library);
void adjust_brightness(View image, double factor);
void adjust_saturation(View image, double factor, Library library);
void adjust_contrast(View image, double factor, Library library, bool is_grey);
void adjust_hue(View image, double turns, Library library);
void posterize(View image, double bits);
void solarize(View image, double threshold);
void solarize_add(View image, double added);
void look_up(View image, const LevelTables& tables);
// Autocontrast or equalising.
void spread_levels(View image, const Edit& edit);
// `target` is another image of the same size.
void adjust_sharpness(View source, View target, double factor, Library library);

}  // namespace fastload

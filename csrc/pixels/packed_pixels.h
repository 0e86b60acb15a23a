// Converts between tightly packed pixels, as NumPy and raw records hold them, and RGBX.
#pragma once

#include "base/image.h"

namespace fastload {

// Height x width x channels bytes that someone else owns, with one channel or three.
struct PackedPixels {
  const uint8_t* data = nullptr;
  Size size;
  int channels = 3;
};

// Copies `region` into `buffer`. Grey goes into all three colours.
View unpack(PackedPixels source, Rect region, Buffer& buffer);

}  // namespace fastload

// A rectangle erased after conversion or normalisation. Its values need not be levels from 0 to
// 255, so it is painted over the finished sample. GPU code reads this file too.
#pragma once

#include "base/rect.h"
#include "base/rng.h"
#include "pixels/elements.h"

namespace fastload {

// Noise is looked up among this many quantiles of the normal distribution.
constexpr int kQuantiles = 1 << 16;

struct Patch {
  Rect rect;
  Dtype dtype;
  // For each channel: a value, and the standard deviation of the noise added to it at each pixel.
  double value[3], spread[3];
  uint64_t seed;

  // Its next 64 bits are the noise of the four pixels that hold (x, y), counted within the patch.
  Rng noise_from(int c, int x, int y) const {
    uint64_t rows = y;
    for (int before = 0; before < c; ++before) rows += spread[before] != 0 ? rect.height : 0;
    Rng rng(seed, 0);
    rng.skip(rows * ((rect.width + 3) / 4) + x / 4);
    return rng;
  }

  // Keeps the part inside `window`, which becomes the image.
  void crop(Rect window) {
    const int left = std::clamp(rect.x - window.x, 0, window.width);
    const int top = std::clamp(rect.y - window.y, 0, window.height);
    rect = {left, top, std::clamp(rect.x + rect.width - window.x, 0, window.width) - left,
            std::clamp(rect.y + rect.height - window.y, 0, window.height) - top};
  }
};

}  // namespace fastload

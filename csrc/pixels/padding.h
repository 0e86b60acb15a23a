// Adds a border around an image, in torchvision's four padding modes.
#pragma once

#include <algorithm>

#include "base/image.h"
#include "pixels/edit.h"

namespace fastload {

// Fills `target`, with the corner of `source` at (left, top). `fill` is a constant border's pixel.
inline void pad(View source, View target, int left, int top, Border border, uint32_t fill) {
  const int right = left + source.width, bottom = top + source.height;
  const bool is_constant = border == Border::kConstant;
  for (int y = 0; y < source.height; ++y) {
    const uint32_t* in = pixels_of(source, y);
    uint32_t* out = pixels_of(target, top + y);
    const auto outside = [&](int x) {
      return is_constant ? fill : in[fold_inside(x - left, source.width, border)];
    };
    for (int x = 0; x < left; ++x) out[x] = outside(x);
    std::copy_n(in, source.width, out + left);
    for (int x = right; x < target.width; ++x) out[x] = outside(x);
  }
  for (int y = 0; y < target.height; ++y) {
    if (y >= top && y < bottom) continue;
    if (is_constant) {
      std::fill_n(pixels_of(target, y), target.width, fill);
    } else {
      const int from = top + fold_inside(y - top, source.height, border);
      std::copy_n(pixels_of(target, from), target.width, pixels_of(target, y));
    }
  }
}

}  // namespace fastload

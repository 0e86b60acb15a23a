// What each colour edit does to a pixel, rounding exactly as Pillow or torchvision does. The CPU's
// loops and the GPU's kernels both use these.
#pragma once

#include <algorithm>

#include "pixels/edit.h"
#include "pixels/elements.h"
#include "pixels/lanes.h"

namespace fastload {
inline namespace FASTLOAD_LANES {

// ITU-R 601 weights. Pillow rounds to the nearest level and torch rounds down.
inline Ints luma(Ints pixels, Library library) {
  if (library == Library::kPillow) {
    return (channel(pixels, 0) * 19595 + channel(pixels, 1) * 38470 + channel(pixels, 2) * 7471 +
            0x8000) >>
           16;
  }
  const Floats red = levels(pixels, 0) * 0.2989f, green = levels(pixels, 1),
               blue = levels(pixels, 2);
  if (library == Library::kTensorV1) return as<Ints>(red + green * 0.587f + blue * 0.114f);
  return as<Ints>(fused(blue, 0.114f, fused(green, 0.587f, red)));
}

inline Ints greyed(Ints pixels, Library library) { return luma(pixels, library) * 0x010101; }

inline Ints brightened(Ints pixels, float gain) {
  return from_channels([&](int c) { return levels(pixels, c) * gain; });
}

// factor * image + (1 - factor) * dull, where `dull` is a grey, flat or smoothed copy.
class Blend {
 public:
  explicit Blend(double factor)
      : own_(static_cast<float>(factor)), rest_(static_cast<float>(1 - factor)) {}

  Ints saturated(Ints pixels, Library library) const {
    return with_level(pixels, as<Floats>(luma(pixels, library)), library);
  }

  Ints with_level(Ints pixels, Floats dull, Library library) const {
    return from_channels([&](int c) { return mix(levels(pixels, c), dull, library); });
  }

  Ints sharpened(Ints pixels, Ints smooth, Library library) const {
    return from_channels([&](int c) {
      const Floats image = levels(pixels, c), dull = levels(smooth, c);
      if (library == Library::kTensorV2) return fused(dull - image, rest_, image);
      return mix(image, dull, library);
    });
  }

 private:
  Floats mix(Floats image, Floats dull, Library library) const {
    if (library == Library::kPillow) return dull + own_ * (image - dull);
    if (library == Library::kTensorV1) return own_ * image + rest_ * dull;
    return fused(dull, rest_, own_ * image);
  }

  float own_, rest_;
};

// Pillow's weights sum to exactly one, so they leave a grey image as it is.
inline Library luma_for_contrast(Library library, bool is_grey) {
  return is_grey ? Library::kPillow : library;
}

// The level that a change of contrast leaves alone.
inline float contrast_pivot(double total_luma, Size size, Library library) {
  const double mean = total_luma / (static_cast<double>(size.width) * size.height);
  return static_cast<float>(library == Library::kPillow ? std::floor(mean + 0.5) : mean);
}

// The 3 x 3 mean that counts its centre five times, rounded: 5041 / 65536 is near enough 1 / 13.
// Red and blue share a lane, 16 bits each. `at(x, y)` gives the pixels at that distance.
template <class At>
Ints smoothed(At at) {
  constexpr int kRedAndBlue = 0xff00ff, kGreen = 0xff00;
  Ints red_blue = (at(0, 0) & kRedAndBlue) * 4, green = (at(0, 0) & kGreen) * 4;
  for (int y = -1; y <= 1; ++y) {
    for (int x = -1; x <= 1; ++x) {
      const Ints pixels = at(x, y);
      red_blue += pixels & kRedAndBlue;
      green += pixels & kGreen;
    }
  }
  const auto mean = [](Ints sum) { return (sum * 5041 + 0x8000) >> 16; };
  return join(mean(red_blue & 0xffff), mean(green >> 8), mean(red_blue >> 16));
}

// The bits of a pixel that posterizing keeps.
inline int posterize_mask(double bits) {
  return ((0xff00 >> (bits > 0 ? static_cast<int>(std::min(bits, 8.0)) : 0)) & 255) * 0x010101;
}

inline uint8_t solarize_added(int level, double added) {
  return to_uint8(level + (level < 128 ? added : 0));
}

// What autocontrast or equalising makes of a channel's 256 levels, from how many pixels have each.
inline void fill_spread_table(const Edit& edit, const int* counts, uint8_t* table) {
  int darkest = 0, lightest = 255, below_lightest = 0;
  while (counts[darkest] == 0) ++darkest;
  while (counts[lightest] == 0) --lightest;
  for (int level = darkest; level < lightest; ++level) below_lightest += counts[level];
  const int step = below_lightest / 255;
  const auto range = static_cast<float>(lightest - darkest);
  const double stretch = range > 0 ? 255.0 / range : 0;
  const auto changed = [&](int level, int darker) -> double {
    if (edit.kind == Edit::kEqualize) return step == 0 ? level : (darker + step / 2) / step;
    if (range == 0) return level;
    const auto above = static_cast<float>(level - darkest);
    if (edit.library == Library::kTensorV1) return above * (1 / range * 255);
    if (edit.library == Library::kTensorV2) return above / (range * (1.0f / 255));
    return level * stretch - darkest * stretch;
  };
  for (int level = 0, darker = 0; level < 256; darker += counts[level++]) {
    table[level] = to_uint8(changed(level, darker));
  }
}

// `at(distance)` gives the pixels along the box.
template <class At>
Ints box_blurred(Box box, At at) {
  const Ints before = at(-box.radius - 1), after = at(box.radius + 1);
  Ints sums[3] = {};
  for (int distance = -box.radius; distance <= box.radius; ++distance) {
    const Ints pixels = at(distance);
    for (int c = 0; c < 3; ++c) sums[c] += channel(pixels, c);
  }
  const auto level = [&](int c) {
    const Naturals ends = as<Naturals>(channel(before, c) + channel(after, c));
    return as<Ints>((as<Naturals>(sums[c]) * box.inner + ends * box.outer + (1 << 23)) >> 24);
  };
  return join(level(0), level(1), level(2));
}

struct Colours {
  Floats red, green, blue;

  Ints rounded_half_up() const {
    return join(as<Ints>(red + 0.5f), as<Ints>(green + 0.5f), as<Ints>(blue + 0.5f));
  }
};

// One pass of a Gaussian blur. `weights` run from the centre outwards.
template <class At>
Colours weighed_evenly(const float* weights, int radius, At at) {
  const Colours centre = at(0);
  Colours sum{centre.red * weights[0], centre.green * weights[0], centre.blue * weights[0]};
  for (int distance = radius; distance > 0; --distance) {
    const Colours before = at(-distance), after = at(distance);
    sum.red += (before.red + after.red) * weights[distance];
    sum.green += (before.green + after.green) * weights[distance];
    sum.blue += (before.blue + after.blue) * weights[distance];
  }
  return sum;
}

}  // namespace FASTLOAD_LANES
}  // namespace fastload

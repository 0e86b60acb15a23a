// A rectangle erased after conversion or normalisation. Its values need not be levels from 0 to
// 255, so it is painted over the finished sample.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "base/rng.h"
#include "pixels/output.h"

namespace fastload {

constexpr int kQuantiles = 1 << 16;

// Evenly spaced quantiles of the normal distribution: a draw costs 16 bits and one look-up.
inline std::vector<float> normal_quantiles() {
  std::vector<float> quantiles(kQuantiles);
  double x = 0;
  for (int i = kQuantiles / 2; i < kQuantiles; ++i) {
    // Newton's method, from the quantile before.
    for (double miss = 1; std::abs(miss) > 1e-12;) {
      miss = (i + 0.5) / kQuantiles - 0.5 * std::erfc(-x / std::sqrt(2.0));
      x += miss * 2.5066282746310002 * std::exp(x * x / 2);
    }
    quantiles[i] = static_cast<float>(x);
    quantiles[kQuantiles - 1 - i] = static_cast<float>(-x);
  }
  return quantiles;
}

// Halves go to the even neighbour.
inline uint16_t drop_bits(uint32_t bits, int count) {
  return static_cast<uint16_t>((bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count);
}

// From a value to an element of each dtype.
inline uint8_t to_uint8(double value) {
  return static_cast<uint8_t>(value > 0 ? std::min(value, 255.0) : 0);
}
inline float to_float32(double value) { return static_cast<float>(value); }
inline double to_float64(double value) { return value; }

inline uint16_t to_bfloat16(double value) {
  const float single = to_float32(value);
  return drop_bits(load<uint32_t>(&single), 16);
}

inline uint16_t to_float16(double value) {
  const auto size = static_cast<float>(std::abs(value));
  const uint16_t sign = std::signbit(value) ? 0x8000 : 0;
  if (!(size < 65520)) return sign | (std::isnan(size) ? 0x7e00 : 0x7c00);
  if (size < 0x1p-14f) return sign | static_cast<uint16_t>(std::nearbyint(size * 0x1p24f));
  return sign | drop_bits(load<uint32_t>(&size) - (112u << 23), 13);
}

struct Patch {
  Rect rect;
  // `paint_as` for the dtype that was erased.
  void (*paint)(Patch patch, SampleLayout layout, Size size, uint8_t* sample);
  // For each channel: a value, and the standard deviation of the noise added to it at each pixel.
  std::array<double, 3> value, spread;
  uint64_t seed;

  // Keeps the part inside `window`, which becomes the image.
  void crop(Rect window) {
    const int left = std::clamp(rect.x - window.x, 0, window.width);
    const int top = std::clamp(rect.y - window.y, 0, window.height);
    rect = {left, top, std::clamp(rect.x + rect.width - window.x, 0, window.width) - left,
            std::clamp(rect.y + rect.height - window.y, 0, window.height) - top};
  }
};

template <auto encode>
void paint_as(Patch patch, SampleLayout layout, Size size, uint8_t* sample) {
  using Stored = decltype(encode(0.0));
  if (layout.element_bytes != sizeof(Stored)) throw Refusal("the erased values have another dtype");
  patch.crop(whole(size));
  const Rect rect = patch.rect;
  const std::ptrdiff_t step = layout.step();
  Rng rng(patch.seed, 0);
  for (int c = 0; c < layout.channels; ++c) {
    const double value = patch.value[c], spread = patch.spread[c];
    for (int y = rect.y; y < rect.y + rect.height; ++y) {
      Stored* out =
          reinterpret_cast<Stored*>(sample) + layout.row_start(size, c, y) + rect.x * step;
      if (spread == 0) {
        const Stored plain = encode(value);
        for (int x = 0; x < rect.width; ++x) out[x * step] = plain;
        continue;
      }
      // Never freed: threads may still be painting while the process exits.
      static const float* const quantiles = (new std::vector<float>(normal_quantiles()))->data();
      uint64_t bits = 0;
      for (int x = 0; x < rect.width; ++x, bits >>= 16) {
        if (x % 4 == 0) bits = rng.bits();
        out[x * step] = encode(value + spread * quantiles[bits % kQuantiles]);
      }
    }
  }
}

}  // namespace fastload

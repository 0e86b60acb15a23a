// Paints erased rectangles over a finished sample, on the CPU.
#pragma once

#include <cmath>
#include <vector>

#include "pixels/output.h"
#include "pixels/patch.h"

namespace fastload {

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

// Never freed: threads may still be painting while the process exits.
inline const std::vector<float>& shared_quantiles() {
  static const auto* const quantiles = new std::vector<float>(normal_quantiles());
  return *quantiles;
}

// The part of a patch that lies inside a sample.
inline Patch fit_patch(Patch patch, SampleLayout layout, Size size) {
  with_encoder(patch.dtype, [&](auto encode) {
    if (layout.element_bytes != sizeof encode(0.0)) {
      throw Refusal("the erased values have another dtype");
    }
  });
  patch.crop(whole(size));
  return patch;
}

inline void paint(const Patch& given, SampleLayout layout, Size size, uint8_t* sample) {
  const Patch patch = fit_patch(given, layout, size);
  const Rect rect = patch.rect;
  const std::ptrdiff_t step = layout.step();
  with_encoder(patch.dtype, [&](auto encode) {
    using Stored = decltype(encode(0.0));
    for (int c = 0; c < layout.channels; ++c) {
      const double value = patch.value[c], spread = patch.spread[c];
      for (int y = 0; y < rect.height; ++y) {
        Stored* out = reinterpret_cast<Stored*>(sample) + layout.row_start(size, c, rect.y + y) +
                      rect.x * step;
        if (spread == 0) {
          const Stored plain = encode(value);
          for (int x = 0; x < rect.width; ++x) out[x * step] = plain;
          continue;
        }
        const float* const quantiles = shared_quantiles().data();
        Rng rng = patch.noise_from(c, 0, y);
        uint64_t bits = 0;
        for (int x = 0; x < rect.width; ++x, bits >>= 16) {
          if (x % 4 == 0) bits = rng.bits();
          out[x * step] = encode(value + spread * quantiles[bits % kQuantiles]);
        }
      }
    }
  });
}

}  // namespace fastload

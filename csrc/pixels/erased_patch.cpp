#include "pixels/erased_patch.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/rng.h"

namespace fastload {
namespace {

constexpr int kQuantiles = 1 << 16;

// Evenly spaced quantiles of the normal distribution: a draw costs 16 bits and one look-up.
std::vector<float> normal_quantiles() {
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

uint32_t bits_of(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

// Halves go to the even neighbour.
uint16_t drop_bits(uint32_t bits, int count) {
  return static_cast<uint16_t>((bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count);
}

uint16_t to_bfloat16(double value) { return drop_bits(bits_of(static_cast<float>(value)), 16); }

uint16_t to_float16(double value) {
  const auto size = static_cast<float>(std::abs(value));
  const uint16_t sign = std::signbit(value) ? 0x8000 : 0;
  if (!(size < 65520)) return sign | (std::isnan(size) ? 0x7e00 : 0x7c00);
  if (size < 0x1p-14f) return sign | static_cast<uint16_t>(std::nearbyint(size * 0x1p24f));
  return sign | drop_bits(bits_of(size) - (112u << 23), 13);
}

template <class Encode>
void paint_as(const Patch& patch, const SampleLayout& layout, uint8_t* sample, Encode encode) {
  using Stored = decltype(encode(0.0));
  if (layout.element_bytes != sizeof(Stored)) throw Refusal("the erased values have another dtype");
  const std::ptrdiff_t width = layout.size.width, step = layout.interleaved ? layout.channels : 1;
  const Rect rect = patch.rect;
  Rng rng(patch.seed, 0);
  for (int c = 0; c < layout.channels; ++c) {
    const double value = patch.value[c], spread = patch.spread[c];
    for (int y = rect.y; y < rect.y + rect.height; ++y) {
      Stored* out = reinterpret_cast<Stored*>(sample) + (y * width + rect.x) * step +
                    (layout.interleaved ? c : c * width * layout.size.height);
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

}  // namespace

void Patch::crop(Rect window) {
  const int left = std::clamp(rect.x - window.x, 0, window.width);
  const int top = std::clamp(rect.y - window.y, 0, window.height);
  rect = {left, top, std::clamp(rect.x + rect.width - window.x, 0, window.width) - left,
          std::clamp(rect.y + rect.height - window.y, 0, window.height) - top};
}

void Patch::paint(const SampleLayout& layout, uint8_t* sample) const {
  Patch inside = *this;
  inside.crop(whole(layout.size));
  const auto with = [&](auto encode) { paint_as(inside, layout, sample, encode); };
  switch (element) {
    case Element::kUint8:
      return with([](double v) { return static_cast<uint8_t>(v > 0 ? std::min(v, 255.0) : 0); });
    case Element::kFloat16:
      return with([](double v) { return to_float16(v); });
    case Element::kBfloat16:
      return with([](double v) { return to_bfloat16(v); });
    case Element::kFloat32:
      return with([](double v) { return static_cast<float>(v); });
    case Element::kFloat64:
      return with([](double v) { return v; });
  }
}

}  // namespace fastload

// Turns values into the elements of a tensor of each dtype. GPU code reads this file too.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/bits.h"

namespace fastload {

enum class Dtype { kUint8, kFloat16, kBfloat16, kFloat32, kFloat64 };

// Halves go to the even neighbour.
inline uint16_t drop_bits(uint32_t bits, int count) {
  return static_cast<uint16_t>((bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count);
}

inline uint8_t to_uint8(double value) {
  return static_cast<uint8_t>(value > 0 ? std::min(value, 255.0) : 0);
}
inline float to_float32(double value) { return static_cast<float>(value); }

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

// Calls `use` with the function from a value to an element.
template <class Use>
void with_encoder(Dtype dtype, Use use) {
  if (dtype == Dtype::kUint8) use([](double value) { return to_uint8(value); });
  if (dtype == Dtype::kFloat16) use([](double value) { return to_float16(value); });
  if (dtype == Dtype::kBfloat16) use([](double value) { return to_bfloat16(value); });
  if (dtype == Dtype::kFloat32) use([](double value) { return to_float32(value); });
  if (dtype == Dtype::kFloat64) use([](double value) { return value; });
}

}  // namespace fastload

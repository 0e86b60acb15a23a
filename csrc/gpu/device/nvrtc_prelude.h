// NVRTC has no standard library. This is the little of it that the kernels and the headers which
// they share with the CPU use. Only NVRTC reads this file, before all others.
#pragma once

using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;

namespace std {

using ::abs, ::cos, ::floor, ::fma, ::isnan, ::log, ::memcpy, ::nearbyint, ::signbit, ::sqrt;

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
T clamp(T value, T low, T high) {
  return min(max(value, low), high);
}

template <class T, size_t kSize>
struct array {
  constexpr T& operator[](size_t i) { return values[i]; }
  constexpr const T& operator[](size_t i) const { return values[i]; }

  T values[kSize];
};

}  // namespace std

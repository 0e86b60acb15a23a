// The numbers that pixel arithmetic works on. On the CPU they are vectors, with eight pixels side
// by side in their lanes. In GPU code, which defines FASTLOAD_ONE_LANE, they are plain numbers. So
// a formula that is written with these is written once for both.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/bits.h"

// A namespace for each width, since one program may hold both.
#ifdef FASTLOAD_ONE_LANE
#define FASTLOAD_LANES one_lane
#else
#define FASTLOAD_LANES eight_lanes
#endif

namespace fastload {
inline namespace FASTLOAD_LANES {

#ifdef FASTLOAD_ONE_LANE

using Ints = int32_t;
using Naturals = uint32_t;
using Floats = float;

template <class To, class From>
To as(From value) {
  return static_cast<To>(value);
}

inline Ints mask(bool condition) { return -Ints{condition}; }
inline Floats fused(Floats a, Floats b, Floats c) { return std::fma(a, b, c); }

#else

constexpr int kLanes = 8;
using Ints = int32_t __attribute__((vector_size(32)));
using Naturals = uint32_t __attribute__((vector_size(32)));
using Floats = float __attribute__((vector_size(32)));

// Conversion to Ints drops the fraction, and the values must fit.
template <class To, class From>
To as(From values) {
  return __builtin_convertvector(values, To);
}

// -1 where a comparison holds, and 0 elsewhere.
inline Ints mask(Ints condition) { return condition; }

// a * b + c with one rounding, as in torch's kernels.
inline Floats fused(Floats a, Floats b, Floats c) {
  Floats sums;
#pragma GCC unroll 1  // Unrolled, it would not become one instruction.
  for (int lane = 0; lane < kLanes; ++lane) sums[lane] = std::fma(a[lane], b[lane], c[lane]);
  return sums;
}

inline Floats fused(Floats a, float b, Floats c) { return fused(a, b - Floats{}, c); }

#endif

// Either gives `limit` for a NaN.
template <class Vector>
Vector at_most(Vector values, Vector limit) {
  return values < limit ? values : limit;
}
template <class Vector>
Vector at_least(Vector values, Vector limit) {
  return values > limit ? values : limit;
}

inline Floats clamped(Floats values, float low, float high) {
  return at_most(at_least(values, Floats{} + low), Floats{} + high);
}

// For limits that are not negative. Such floats sort as their bits do, and GCC has a single
// instruction only for the smaller of two integers.
inline Floats clamped_by_bits(Floats values, float low, float high) {
  const auto bits = [](Floats floats) { return bit_cast<Ints>(floats); };
  return bit_cast<Floats>(
      at_most(at_least(bits(values), bits(Floats{} + low)), bits(Floats{} + high)));
}

// Halves go to the even neighbour. For magnitudes below 2^22.
template <class Values>
Values rounded(Values values) {
  return values + 0x1.8p23f - 0x1.8p23f;
}

inline Floats magnitude(Floats values) {
  return bit_cast<Floats>(bit_cast<Ints>(values) & 0x7fffffff);
}

inline Ints channel(Ints pixels, int number) { return (pixels >> (8 * number)) & 255; }
inline Floats levels(Ints pixels, int number) { return as<Floats>(channel(pixels, number)); }
inline Ints join(Ints red, Ints green, Ints blue) { return red | green << 8 | blue << 16; }

// Pixels from `value_of(channel number)`, clamped to 0 to 255 and rounded down.
template <class ValueOf>
Ints from_channels(ValueOf value_of) {
  const auto level = [&](int number) {
    return as<Ints>(clamped_by_bits(value_of(number), 0, 255));
  };
  return join(level(0), level(1), level(2));
}

}  // namespace FASTLOAD_LANES
}  // namespace fastload

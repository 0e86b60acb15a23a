// Helpers for kernels that work on eight pixels at a time, in the compiler's vector types. A kernel
// is written once and compiled twice, for AVX2 and for any CPU, so the two give the same bytes.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/image.h"
#include "platform/simd.h"

namespace fastload {

constexpr int kLanes = 8;
using Ints = int32_t __attribute__((vector_size(32)));
using Naturals = uint32_t __attribute__((vector_size(32)));
using Floats = float __attribute__((vector_size(32)));

template <class Kernel>
FASTLOAD_AVX2 __attribute__((flatten)) void run_with_avx2(Kernel kernel) {
  kernel();
}

template <class Kernel>
__attribute__((flatten)) void run_portably(Kernel kernel) {
  kernel();
}

// Not flattened itself: Clang refuses that for a function which calls one built for AVX2.
template <class Kernel>
void run_vectorised(Kernel kernel) {
  FASTLOAD_IF_AVX2(return run_with_avx2(kernel));
  run_portably(kernel);
}

inline Ints lane_numbers() { return Ints{0, 1, 2, 3, 4, 5, 6, 7}; }

// Conversion to Ints drops the fraction, and the values must fit.
template <class To, class From>
To as(From values) {
  return __builtin_convertvector(values, To);
}

// Writes no more than `room` lanes.
template <class Vector>
void store(void* to, Vector values, int room = kLanes) {
  if (room >= kLanes) {
    std::memcpy(to, &values, sizeof values);
  } else {
    const Vector copy = values;
    std::memcpy(to, &copy, sizeof copy / kLanes * room);
  }
}

// Picks from the sixteen lanes of both.
template <int... kPicks>
Ints shuffle(Ints first, Ints second) {
#ifdef __clang__
  return __builtin_shufflevector(first, second, kPicks...);
#else
  return __builtin_shuffle(first, second, Ints{kPicks...});
#endif
}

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
  const auto bits = [](Floats floats) { return reinterpret_cast<Ints>(floats); };
  return reinterpret_cast<Floats>(
      at_most(at_least(bits(values), bits(Floats{} + low)), bits(Floats{} + high)));
}

// Halves go to the even neighbour. For magnitudes below 2^22.
template <class Values>
Values rounded(Values values) {
  return values + 0x1.8p23f - 0x1.8p23f;
}

// a * b + c with one rounding, as in torch's kernels.
inline Floats fused(Floats a, Floats b, Floats c) {
  Floats sums;
#pragma GCC unroll 1  // Unrolled, it would not become one instruction.
  for (int lane = 0; lane < kLanes; ++lane) sums[lane] = std::fma(a[lane], b[lane], c[lane]);
  return sums;
}

inline Floats fused(Floats a, float b, Floats c) { return fused(a, b - Floats{}, c); }

inline Floats magnitude(Floats values) {
  return reinterpret_cast<Floats>(reinterpret_cast<Ints>(values) & INT32_MAX);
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

// Replaces each pixel. Past the end of a row, `change` sees lanes that are then dropped.
template <class Change>
void change_pixels(View image, Change change) {
  run_vectorised([=] {
    for (int y = 0; y < image.height; ++y) {
      uint8_t* pixels = image.row(y);
      for (int x = 0; x < image.width; x += kLanes, pixels += sizeof(Ints)) {
        store(pixels, change(load<Ints>(pixels)), image.width - x);
      }
    }
  });
}

// The same for a long calculation, given as steps that each take the result of the one before.
// A step runs on many pixels before the next, since the CPU cannot look far enough ahead to
// overlap two whole calculations.
template <class First, class Second, class Third>
void change_pixels(View image, First first, Second second, Third third) {
  constexpr int kRun = 32;
  run_vectorised([=] {
    decltype(first(Ints{})) begun[kRun];
    decltype(second(begun[0])) continued[kRun];
    for (int y = 0; y < image.height; ++y) {
      for (int x = 0; x < image.width; x += kRun * kLanes) {
        uint32_t* const pixels = pixels_of(image, y) + x;
        const int left = image.width - x, count = std::min(kRun, (left + kLanes - 1) / kLanes);
        for (int i = 0; i < count; ++i) begun[i] = first(load<Ints>(pixels + i * kLanes));
        for (int i = 0; i < count; ++i) continued[i] = second(begun[i]);
        for (int i = 0; i < count; ++i) {
          store(pixels + i * kLanes, third(continued[i]), left - i * kLanes);
        }
      }
    }
  });
}

}  // namespace fastload

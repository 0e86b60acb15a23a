// Helpers for kernels that work on eight pixels at a time, in the compiler's vector types. A kernel
// is written once and compiled twice, for AVX2 and for any CPU, so the two give the same bytes.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/image.h"
#include "pixels/lanes.h"
#include "platform/simd.h"

namespace fastload {

// Clang flattens only one level. The calls left below it would expect their vectors in the wrong
// registers, and get wrong pixels. Its ordinary inliner checks that, so cmake/compilers.cmake
// raises that one's limit instead.
#ifdef __clang__
#define FASTLOAD_FLATTEN_FOR_AVX2
#else
#define FASTLOAD_FLATTEN_FOR_AVX2 __attribute__((flatten))
#endif

template <class Kernel>
FASTLOAD_AVX2 FASTLOAD_FLATTEN_FOR_AVX2 void run_with_avx2(Kernel kernel) {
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

// Turns a finished image whose three channels are last into one with its channels first.
#pragma once

#include <cstddef>
#include <cstdint>

#include "platform/simd.h"

namespace fastload {

// Inlined into each caller, so that the compiler vectorises it for that caller's CPU.
template <class Element>
[[gnu::always_inline]] inline void split_channels(const Element* __restrict in, size_t pixels,
                                                  Element* __restrict red,
                                                  Element* __restrict green,
                                                  Element* __restrict blue) {
  for (size_t i = 0; i < pixels; ++i) {
    red[i] = in[3 * i];
    green[i] = in[3 * i + 1];
    blue[i] = in[3 * i + 2];
  }
}

template <class Element>
FASTLOAD_AVX2 void copy_as_planes_avx2(const Element* in, size_t pixels, Element* out) {
  split_channels(in, pixels, out, out + pixels, out + 2 * pixels);
}

template <class Element>
void copy_as_planes(const Element* in, size_t pixels, Element* out) {
  FASTLOAD_IF_AVX2(return copy_as_planes_avx2(in, pixels, out));
  split_channels(in, pixels, out, out + pixels, out + 2 * pixels);
}

}  // namespace fastload

// The two resize passes in AVX2. Both views must lie in a Buffer, and `target` must fill its own.
#pragma once

#include "image.h"
#include "simd.h"
#include "taps.h"

namespace fastload {

#ifdef FASTLOAD_X86
void resize_across_avx2(View source, View target, const Taps& taps, Buffer& scratch);
void resize_down_avx2(View source, View target, const Taps& taps);
#endif

}  // namespace fastload

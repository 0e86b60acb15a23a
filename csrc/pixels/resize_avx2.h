// The two resize passes in AVX2. Both views must lie in a Buffer, and `target` must fill its own.
#pragma once

#include "base/image.h"
#include "pixels/taps.h"
#include "platform/simd.h"

namespace fastload {

#ifdef FASTLOAD_X86
void resize_across_avx2(View source, View target, const Taps& taps, Buffer& scratch);
void resize_down_avx2(View source, View target, const Taps& taps);
#endif

}  // namespace fastload

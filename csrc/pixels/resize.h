// Separable resizing that computes only a window of the result, from only the pixels it needs.
#pragma once

#include "base/image.h"
#include "pixels/taps.h"

namespace fastload {

// The order of the two passes in the library being matched. It matters, as the first is rounded.
enum class Passes {
  kHorizontalFirst,  // Pillow up to 12, Pillow-SIMD, and torch on uint8.
  kCheaperFirst,     // Pillow 13, which goes vertically first when that saves work.
  kUnrounded,        // Torch on floats.
};

struct ResizeMethod {
  Filter filter = Filter::kBilinear;
  Passes passes = Passes::kHorizontalFirst;
};

// Holds one thread's scratch memory. Call plan(), then one of the run methods.
class Resizer {
 public:
  // Prepares `window` of a resize from `from` to `to`. Returns the source pixels that it reads.
  Rect plan(Size from, Size to, Rect window, ResizeMethod method);

  // `source` is the rectangle that plan() returned, and lies in a Buffer other than `target`.
  View run(View source, Buffer& target);
  FloatView run_unrounded(View source, Buffer& target);

 private:
  Taps columns_, rows_;
  bool changes_width_ = false;
  bool changes_height_ = false;
  bool vertical_first_ = false;
  bool unrounded_ = false;
  Buffer between_, float_result_, kernel_scratch_;
};

// The two passes in AVX2. Both views must lie in a Buffer, and `target` must fill its own.
void resize_across_avx2(View source, View target, const Taps& taps, Buffer& scratch);
void resize_down_avx2(View source, View target, const Taps& taps);

}  // namespace fastload

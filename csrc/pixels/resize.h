// Separable resizing that computes only a window of the result, from only the pixels it needs.
#pragma once

#include "base/image.h"
#include "pixels/taps.h"

namespace fastload {

// Whose two passes are matched. Their order shows, because the first one is rounded.
enum class Passes {
  kHorizontalFirst,  // Pillow up to 12.1.
  kTallFirst,        // Pillow 12.2, which goes vertically first if it shrinks a very tall image.
  kCheaperFirst,     // Pillow 13, which does so whenever that saves work.
  kTensorBytes,      // Torch on uint8, and Pillow-SIMD: horizontally first, 16-bit weights.
  kUnrounded,        // Torch on floats.
};

struct ResizeMethod {
  Filter filter = Filter::kBilinear;
  Passes passes = Passes::kHorizontalFirst;
};

// The two axes of a resize, and their order.
struct ResizePlan {
  // With `mirrored`, the result is the mirror image of the resize of the source's mirror image.
  ResizePlan(Size from, Size to, ResizeMethod method, bool mirrored);

  Axis across, down;
  bool vertical_first;
};

// Holds one thread's scratch memory. Call plan(), then one of the run methods.
class Resizer {
 public:
  // Prepares `window` of a resize from `from` to `to`. Returns the source pixels that it reads.
  Rect plan(Size from, Size to, Rect window, ResizeMethod method, bool mirrored);

  // `source` is the rectangle that plan() returned, and lies in a Buffer other than `target`.
  View run(View source, Buffer& target);
  FloatView run_unrounded(View source, Buffer& target);

 private:
  void across_then_down(View source, View target);

  Taps columns_, rows_;
  bool changes_width_ = false;
  bool changes_height_ = false;
  bool vertical_first_ = false;
  ResizeMethod method_;
  Buffer between_, float_result_, kernel_scratch_;
};

// The passes in AVX2. Both views must lie in a Buffer, and `target` must fill its own.
void resize_across_avx2(View source, View target, const Taps& taps, Buffer& scratch);
void resize_down_avx2(View source, View target, const Taps& taps, Buffer& scratch);
// Across and then down, which is quicker than the two calls.
void resize_both_avx2(View source, View target, const Taps& columns, const Taps& rows,
                      Buffer& between, Buffer& scratch);

}  // namespace fastload

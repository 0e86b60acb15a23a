// The arguments of the kernel in finish.cu. Both the host's compiler and NVRTC read this file.
#pragma once

#include "base/rect.h"

namespace fastload {

// One image of a batch, and its crop, resize and flip. Laid out as `STAGED` in
// fastload/_engines/gpu/dali_graph.py.
struct alignas(16) StagedImage {
  unsigned long long address;  // Of the JPEG on the host, or once decoded, of its RGB on the GPU.
  unsigned length;  // Bytes of the JPEG, 0 if left to the CPU; or once decoded, bytes of a row.
  Size size;
  Rect crop;
  Size resized;
  int window_x, window_y;  // Where in the resized crop the result begins.
  short mirrored, cubic;
  Size chroma_block;  // The pixels that share one chroma sample; 0 by 0 for grey.
};
static_assert(sizeof(StagedImage) == 64);

// How the batch is written: steps count elements, and a level becomes level * gain + offset.
struct BatchLayout {
  Size size;
  int channel_step, pixel_step;
  float gain[3], offset[3];
};

}  // namespace fastload

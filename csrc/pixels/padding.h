// Adds a border around an image, in torchvision's four padding modes.
#pragma once

#include "base/image.h"

namespace fastload {

enum class Border { kConstant, kEdge, kReflect, kSymmetric };

// Fills `target`, with the corner of `source` at (left, top). `fill` is a constant border's pixel.
void pad(View source, View target, int left, int top, Border border, uint32_t fill);

}  // namespace fastload

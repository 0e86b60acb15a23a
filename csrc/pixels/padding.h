// Borders around an image.
#pragma once

#include <string>

#include "base/image.h"

namespace fastload {

enum class Border { kConstant, kEdge, kReflect, kSymmetric };

// By torchvision's names. Throws std::invalid_argument for an unknown one.
Border border_named(const std::string& name);

inline uint32_t* pixels_of(View image, int y) { return reinterpret_cast<uint32_t*>(image.row(y)); }

// Fills `target`, with the corner of `source` at (left, top). `fill` is a constant border's pixel.
void pad(View source, View target, int left, int top, Border border, uint32_t fill);

}  // namespace fastload

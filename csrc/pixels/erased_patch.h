// A rectangle erased after conversion or normalisation. Its values need not be levels from 0 to
// 255, so it is painted over the finished sample.
#pragma once

#include <array>

#include "base/image.h"

namespace fastload {

enum class Element { kUint8, kFloat16, kBfloat16, kFloat32, kFloat64 };

// How the elements of a finished sample lie in memory.
struct SampleLayout {
  Size size;
  int channels;
  int element_bytes;
  bool interleaved;
};

struct Patch {
  Rect rect;
  Element element;
  // For each channel: a value, and the standard deviation of the noise added to it at each pixel.
  std::array<double, 3> value, spread;
  uint64_t seed;

  // Keeps the part inside `window`, which becomes the image.
  void crop(Rect window);
  void paint(const SampleLayout& layout, uint8_t* sample) const;
};

}  // namespace fastload

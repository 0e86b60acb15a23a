// Affine and perspective maps of an image, sampled as Pillow's transform() or torch's
// grid_sample() does.
#pragma once

#include "base/image.h"
#include "pixels/edit.h"

namespace fastload {

// An affine map, divided by wx * x + wy * y + 1.
struct Perspective {
  Affine numerator;
  double wx = 0, wy = 0;
};

// Whether Pillow's nearest sampling steps in fixed point. It steps along in doubles for a map that
// has no rotation or shear, or is huge.
bool steps_in_fixed_point(const Affine& map, Size target);

// Fills `target`, which must fill its own Buffer. Points outside the source take the pixel `fill`.
// Any map is safe, NaN included.
void warp(View source, View target, const Affine& map, Sampling sampling, uint32_t fill,
          Buffer& scratch);

// The same, with one of Pillow's three samplings.
void warp_perspective(View source, View target, const Perspective& map, Sampling sampling,
                      uint32_t fill, Buffer& scratch);

// The part of warp() for torch's samplings. It overwrites the source's fourth channel.
void warp_tensor(View source, View target, const Affine& map, Sampling sampling, uint32_t fill,
                 Buffer& scratch);

}  // namespace fastload

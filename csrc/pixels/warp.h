// Affine and perspective maps of an image, sampled as Pillow's transform() or torch's
// grid_sample() does.
#pragma once

#include "base/image.h"

namespace fastload {

// Takes a point of the result to a point of the source. The first pixel's centre is (0.5, 0.5).
struct Affine {
  double xx = 1, xy = 0, x0 = 0;
  double yx = 0, yy = 1, y0 = 0;

  double x_of(double x, double y) const { return xx * x + xy * y + x0; }
  double y_of(double x, double y) const { return yx * x + yy * y + y0; }
};

// An affine map, divided by wx * x + wy * y + 1.
struct Perspective {
  Affine numerator;
  double wx = 0, wy = 0;
};

enum class Sampling {
  kNearest,
  kBilinear,
  kBicubic,
  kTensorNearest,
  kTensorBilinear,        // Fades to black past the edge.
  kTensorBilinearFilled,  // The same, and then fades to the fill.
};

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

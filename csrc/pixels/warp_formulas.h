// How Pillow and torch sample an image between its pixels. The CPU's loops and the GPU's kernels
// both use these. The last bit of a sum can decide a level, so each is in its library's order.
#pragma once

#include "pixels/edit.h"
#include "pixels/lanes.h"

namespace fastload {

// Pillow steps through a map in 65536ths of a pixel. That rounding decides which pixels it picks.
struct FixedPointMap {
  explicit FixedPointMap(const Affine& map)
      : xx(fixed(map.xx)),
        xy(fixed(map.xy)),
        x0(fixed(map.x0 + map.xx / 2 + map.xy / 2)),
        yx(fixed(map.yx)),
        yy(fixed(map.yy)),
        y0(fixed(map.y0 + map.yx / 2 + map.yy / 2)) {}

  static int64_t fixed(double value) {
    return static_cast<int64_t>(std::floor(value * 65536 + 0.5));
  }

  int64_t xx, xy, x0, yx, yy, y0;
};

// Keys' cubic with a = -1, through four values. `at` is the distance past the second.
template <class Doubles>
Doubles cubic_between(Doubles first, Doubles second, Doubles third, Doubles last, Doubles at) {
  const Doubles fall = first - second, slope = third - first;
  const Doubles square = 2 * fall + third - last, cube = last - (fall + third);
  return second + at * (slope + at * (square + at * cube));
}

inline namespace FASTLOAD_LANES {

// Torchvision's affine grid, which runs from -1 to 1 in floats. Its rounding decides which way a
// position on the line between two pixels goes.
class Grid {
 public:
  Grid(const Affine& map, Size source, Size target)
      : mid_x_(target.width / 2.0),
        mid_y_(target.height / 2.0),
        across_(map.xx, map.xy, map.x_of(mid_x_, mid_y_), source.width),
        down_(map.yx, map.yy, map.y_of(mid_x_, mid_y_), source.height) {}

  // Gives `sample(x, y)`, in pixels from the first one's centre and at most one outside the source.
  template <class Sample>
  Ints at(Ints columns, int row, Sample sample) const {
    const Floats x = as<Floats>(columns) + static_cast<float>(0.5 - mid_x_);
    const auto y = static_cast<float>(row + 0.5 - mid_y_);
    return sample(across_.at(x, y), down_.at(x, y));
  }

 private:
  struct Axis {
    Axis(double per_x, double per_y, double at_centre, int side)
        : half(0.5f * side),
          x_step(static_cast<float>(per_x) / half),
          y_step(static_cast<float>(per_y) / half),
          offset(static_cast<float>(at_centre - half) / half) {}

    Floats at(Floats x, float y) const {
      const Floats grid = fused(Floats{} + y, y_step, x * x_step) + offset;
      return clamped(fused(grid + 1, half, Floats{} - 0.5f), -1, 2 * half);
    }

    float half, x_step, y_step, offset;
  };

  double mid_x_, mid_y_;
  Axis across_, down_;
};

// Torch sees black outside the source. To tell that from a black pixel, the fourth channel is 1
// inside the source and 0 outside.
inline Ints marked_inside(Ints pixels) { return (pixels & 0xffffff) | 1 << 24; }

// Two pixels side by side, for each lane.
struct Pairs {
  Ints left, right;
};

// grid_sample(). `pairs(x, y)` gives the marked pixels at whole positions, and those to their
// right.
template <class PairsAt>
Ints sample_as_torch(Floats x, Floats y, Sampling sampling, uint32_t fill, PairsAt pairs) {
  const Ints colour = Ints{} + static_cast<int>(fill);
  if (sampling == Sampling::kTensorNearest) {
    const Ints pixels = pairs(as<Ints>(rounded(x)), as<Ints>(rounded(y))).left;
    return pixels == 0 ? colour : pixels;
  }
  const auto floor_of = [](Floats values) {
    return as<Ints>(values) + mask(values < as<Floats>(as<Ints>(values)));
  };
  const Ints column = floor_of(x), row = floor_of(y);
  const Pairs top = pairs(column, row), bottom = pairs(column, row + 1);
  const Floats right = x - as<Floats>(column), down = y - as<Floats>(row);
  const auto value = [&](int c) {
    const Floats left = 1 - right, up = 1 - down;
    Floats sum = fused(levels(top.right, c), up * right, levels(top.left, c) * (up * left));
    sum = fused(levels(bottom.left, c), down * left, sum);
    return fused(levels(bottom.right, c), down * right, sum);
  };
  const Floats inside = sampling == Sampling::kTensorBilinearFilled ? value(3) : Floats{} + 1;
  return from_channels([&](int c) {
    const Floats behind = levels(colour, c);
    return rounded((value(c) - behind) * inside + behind);
  });
}

}  // namespace FASTLOAD_LANES
}  // namespace fastload

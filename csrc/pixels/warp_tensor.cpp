// Torch's samplings: the arithmetic of torchvision's affine grid and of grid_sample(), in floats.
#include "pixels/padding.h"
#include "pixels/vectors.h"
#include "pixels/warp.h"

namespace fastload {
namespace {

// Sampling reads a frame, a copy with a border this wide, and so checks no bounds.
constexpr int kFrame = 2;

// Two pixels side by side, for each lane.
struct Pairs {
  Ints left, right;
};

Pairs gather_pairs(const uint8_t* base, Ints pixel_numbers) {
  using Longs = int64_t __attribute__((vector_size(32)));
  const auto pair = [&](int lane) {
    return load<int64_t>(base + std::ptrdiff_t{pixel_numbers[lane]} * kPixelBytes);
  };
  const auto a = reinterpret_cast<Ints>(Longs{pair(0), pair(1), pair(4), pair(5)});
  const auto b = reinterpret_cast<Ints>(Longs{pair(2), pair(3), pair(6), pair(7)});
  return {shuffle<0, 2, 8, 10, 4, 6, 12, 14>(a, b), shuffle<1, 3, 9, 11, 5, 7, 13, 15>(a, b)};
}

// Positions in a frame: the pixel up and to the left of each, and how far past its centre.
struct Positions {
  Positions(View frame, Ints x, Ints y, Floats past_x, Floats past_y)
      : pixel(y * static_cast<int>(frame.stride / kPixelBytes) + x), right(past_x), down(past_y) {}

  Ints pixel;
  Floats right, down;
};

// One coordinate of torch's grid, which runs from -1 to 1 in floats. Its rounding decides which
// way a position on the line between two pixels goes.
struct GridAxis {
  GridAxis(double per_x, double per_y, double at_centre, int side)
      : half(0.5f * side),
        x_step(static_cast<float>(per_x) / half),
        y_step(static_cast<float>(per_y) / half),
        offset(static_cast<float>(at_centre - half) / half) {}

  // In pixels from the first one's centre, kept inside the frame.
  Floats at(Floats x, float y) const {
    const Floats grid = fused(Floats{} + y, y_step, x * x_step) + offset;
    return clamped(fused(grid + 1, half, Floats{} - 0.5f), -1, 2 * half);
  }

  float half, x_step, y_step, offset;
};

// Torch sees black outside the source. The frame's fourth channel is 1 inside it and 0 outside.
template <class Sample>
void sample_grid(View source, View target, const Affine& map, Buffer& scratch, Sample sample) {
  change_pixels(source, [](Ints pixels) { return (pixels & 0xffffff) | 1 << 24; });
  const View frame = scratch.image({source.width + 2 * kFrame, source.height + 2 * kFrame});
  pad(source, frame, kFrame, kFrame, Border::kConstant, 0);
  const double mid_x = target.width / 2.0, mid_y = target.height / 2.0;
  const GridAxis across(map.xx, map.xy, map.x_of(mid_x, mid_y), source.width);
  const GridAxis down(map.yx, map.yy, map.y_of(mid_x, mid_y), source.height);
  run_vectorised([=] {
    for (int row = 0; row < target.height; ++row) {
      const auto y = static_cast<float>(row + 0.5 - mid_y);
      for (int column = 0; column < target.width; column += kLanes) {
        const Floats x = as<Floats>(lane_numbers() + column) + static_cast<float>(0.5 - mid_x);
        store(pixels_of(target, row) + column, sample(frame, across.at(x, y), down.at(x, y)));
      }
    }
  });
}

Positions in_frame(View frame, Floats x, Floats y) {
  const auto floor_of = [](Floats values) {
    return as<Ints>(values) + (values < as<Floats>(as<Ints>(values)));  // True is -1.
  };
  const Ints left = floor_of(x), top = floor_of(y);
  return {frame, left + kFrame, top + kFrame, x - as<Floats>(left), y - as<Floats>(top)};
}

// Gives a function from a channel's number to its values.
auto bilinear(View frame, const Positions& at) {
  return [at, top = gather_pairs(frame.row(0), at.pixel),
          bottom = gather_pairs(frame.row(1), at.pixel)](int c) {
    const Floats left = 1 - at.right, up = 1 - at.down;
    Floats sum = fused(levels(top.right, c), up * at.right, levels(top.left, c) * (up * left));
    sum = fused(levels(bottom.left, c), at.down * left, sum);
    return fused(levels(bottom.right, c), at.down * at.right, sum);
  };
}

}  // namespace

void warp_tensor(View source, View target, const Affine& map, Sampling sampling, uint32_t fill,
                 Buffer& scratch) {
  if (std::max(source.width, source.height) > 1 << 21) throw Refusal("the image is too long");
  const auto colour = static_cast<int>(fill);
  if (sampling == Sampling::kTensorNearest) {
    return sample_grid(source, target, map, scratch, [=](View frame, Floats x, Floats y) {
      const Ints pixels =
          gather_pairs(frame.data, in_frame(frame, rounded(x), rounded(y)).pixel).left;
      return pixels == 0 ? Ints{} + colour : pixels;
    });
  }
  const bool is_filled = sampling == Sampling::kTensorBilinearFilled;
  sample_grid(source, target, map, scratch, [=](View frame, Floats x, Floats y) {
    const auto value = bilinear(frame, in_frame(frame, x, y));
    const Floats inside = is_filled ? value(3) : Floats{} + 1;
    return from_channels([&](int c) {
      const Floats behind = levels(Ints{} + colour, c);
      return rounded((value(c) - behind) * inside + behind);
    });
  });
}

}  // namespace fastload

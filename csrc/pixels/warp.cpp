#include "pixels/warp.h"

#include <cmath>

#include "pixels/padding.h"
#include "pixels/vectors.h"

namespace fastload {
namespace {

// Interpolation reads a frame, a copy with a border this wide, and so checks no bounds.
constexpr int kFrame = 2;

View framed(View source, Border border, Buffer& scratch) {
  const View frame = scratch.image({source.width + 2 * kFrame, source.height + 2 * kFrame});
  pad(source, frame, kFrame, kFrame, border, 0);
  return frame;
}

bool is_inside(double x, double y, Size size) {
  return x >= 0 && x < size.width && y >= 0 && y < size.height;
}

bool fits_fixed_point(const Affine& map, Size size) {
  for (const double x : {0, size.width}) {
    for (const double y : {0, size.height}) {
      if (!(std::abs(map.x_of(x, y)) < 32768 && std::abs(map.y_of(x, y)) < 32768)) return false;
    }
  }
  return true;
}

// Pillow steps along in doubles for a map that has no rotation or shear, or is huge.
void nearest_in_doubles(View source, View target, const Affine& map, uint32_t fill) {
  double row_x = map.x_of(0.5, 0.5), row_y = map.y_of(0.5, 0.5);
  for (int row = 0; row < target.height; ++row, row_x += map.xy, row_y += map.yy) {
    uint32_t* out = pixels_of(target, row);
    double x = row_x, y = row_y;
    for (int column = 0; column < target.width; ++column, x += map.xx, y += map.yx) {
      out[column] = is_inside(x, y, source.size())
                        ? pixels_of(source, static_cast<int>(y))[static_cast<int>(x)]
                        : fill;
    }
  }
}

// For any other map it steps in 65536ths of a pixel. That rounding decides which pixels it picks.
void nearest_in_fixed_point(View source, View target, const Affine& map, uint32_t fill) {
  const auto fixed = [](double value) {
    return static_cast<int64_t>(std::floor(value * 65536 + 0.5));
  };
  const int64_t xx = fixed(map.xx), xy = fixed(map.xy), x0 = fixed(map.x_of(0.5, 0.5));
  const int64_t yx = fixed(map.yx), yy = fixed(map.yy), y0 = fixed(map.y_of(0.5, 0.5));
  const uint64_t width = source.width, height = source.height;
  for (int row = 0; row < target.height; ++row) {
    uint32_t* out = pixels_of(target, row);
    int64_t x = x0 + row * xy, y = y0 + row * yy;
    for (int column = 0; column < target.width; ++column, x += xx, y += yx) {
      const uint64_t across = x >> 16, down = y >> 16;
      out[column] = across < width && down < height
                        ? pixels_of(source, static_cast<int>(down))[across]
                        : fill;
    }
  }
}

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

// Both curves are written in differences, so that a flat area comes out at exactly its level.
Floats line(Floats a, Floats b, Floats at) { return a + (b - a) * at; }

struct Cubic {
  explicit Cubic(Floats at)
      : first(at * (1 - at) * (at - 1)),
        third(at * (1 + at * (1 - at))),
        last(at * at * (at - 1)) {}

  Floats operator()(Floats a, Floats b, Floats c, Floats d) const {
    return b + (first * (a - b) + third * (c - b) + last * (d - b));
  }

  Floats first, third, last;
};

// Gives a function from a channel's number to its values.
auto bilinear(View frame, const Positions& at) {
  return [at, top = gather_pairs(frame.row(0), at.pixel),
          bottom = gather_pairs(frame.row(1), at.pixel)](int c) {
    return line(line(levels(top.left, c), levels(top.right, c), at.right),
                line(levels(bottom.left, c), levels(bottom.right, c), at.right), at.down);
  };
}

Ints bicubic(View frame, const Positions& at) {
  const Cubic across(at.right), down(at.down);
  const Ints corner = at.pixel - static_cast<int>(frame.stride / kPixelBytes) - 1;
  Floats rows[4][3];
  for (int y = 0; y < 4; ++y) {
    const Pairs a = gather_pairs(frame.row(y), corner);
    const Pairs b = gather_pairs(frame.row(y) + 2 * kPixelBytes, corner);
    for (int c = 0; c < 3; ++c) {
      rows[y][c] =
          across(levels(a.left, c), levels(a.right, c), levels(b.left, c), levels(b.right, c));
    }
  }
  return from_channels([&](int c) { return down(rows[0][c], rows[1][c], rows[2][c], rows[3][c]); });
}

// One coordinate of eight positions inside the source. Only their distances from the first are
// floats, which keeps them precise anywhere in a large image.
struct Run {
  Run(double first, Floats distances, int side) {
    const double in_frame = first + (kFrame - 0.5);
    const auto start = static_cast<int>(in_frame);
    const Floats ahead = distances + static_cast<float>(in_frame - start);
    const Ints whole = as<Ints>(ahead) + (ahead < as<Floats>(as<Ints>(ahead)));  // True is -1.
    pixel = at_most(at_least(whole + start, Ints{} + (kFrame - 1)), Ints{} + (side + kFrame - 1));
    past = ahead - as<Floats>(whole);
  }

  Ints pixel;
  Floats past;
};

// Pillow interpolates wherever the position is inside the source, repeating its edge.
template <class Sample>
void interpolate(View source, View target, Affine map, uint32_t fill, Buffer& scratch,
                 Sample sample) {
  const View frame = framed(source, Border::kEdge, scratch);
  const auto x_step = static_cast<float>(std::clamp(map.xx, -1e9, 1e9));
  const auto y_step = static_cast<float>(std::clamp(map.yx, -1e9, 1e9));
  run_vectorised([=] {
    for (int row = 0; row < target.height; ++row) {
      uint32_t* out = pixels_of(target, row);
      const double y = row + 0.5;
      const auto misses = [&](int column) {
        return !is_inside(map.x_of(column + 0.5, y), map.y_of(column + 0.5, y), source.size());
      };
      int begin = 0, end = target.width;
      while (begin < end && misses(begin)) out[begin++] = fill;
      while (begin < end && misses(end - 1)) out[--end] = fill;
      for (int column = begin; column < end; column += kLanes) {
        const Floats lanes = as<Floats>(at_most(lane_numbers(), Ints{} + (end - 1 - column)));
        const Run across(map.x_of(column + 0.5, y), lanes * x_step, source.width);
        const Run down(map.y_of(column + 0.5, y), lanes * y_step, source.height);
        const Positions at(frame, across.pixel, down.pixel, across.past, down.past);
        store(out + column, sample(frame, at), end - column);
      }
    }
  });
}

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
  const View frame = framed(source, Border::kConstant, scratch);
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
  const Ints left = as<Ints>(x + kFrame), top = as<Ints>(y + kFrame);
  return {frame, left, top, x - as<Floats>(left - kFrame), y - as<Floats>(top - kFrame)};
}

void warp_tensor(View source, View target, const Affine& map, Sampling sampling, int fill,
                 Buffer& scratch) {
  if (std::max(source.width, source.height) > 1 << 21) throw Refusal("the image is too long");
  if (sampling == Sampling::kTensorNearest) {
    return sample_grid(source, target, map, scratch, [=](View frame, Floats x, Floats y) {
      const Ints pixels =
          gather_pairs(frame.data, in_frame(frame, rounded(x), rounded(y)).pixel).left;
      return pixels == 0 ? Ints{} + fill : pixels;
    });
  }
  const bool is_filled = sampling == Sampling::kTensorBilinearFilled;
  sample_grid(source, target, map, scratch, [=](View frame, Floats x, Floats y) {
    const auto value = bilinear(frame, in_frame(frame, x, y));
    const Floats inside = is_filled ? value(3) : Floats{} + 1;
    return from_channels(
        [&](int c) { return rounded(line(levels(Ints{} + fill, c), value(c), inside)); });
  });
}

}  // namespace

void warp(View source, View target, const Affine& map, Sampling sampling, uint32_t fill,
          Buffer& scratch) {
  switch (sampling) {
    case Sampling::kNearest:
      if ((map.xy == 0 && map.yx == 0) || !fits_fixed_point(map, target.size())) {
        return nearest_in_doubles(source, target, map, fill);
      }
      return nearest_in_fixed_point(source, target, map, fill);
    case Sampling::kBilinear:
      return interpolate(source, target, map, fill, scratch, [](View frame, const Positions& at) {
        return from_channels(bilinear(frame, at));
      });
    case Sampling::kBicubic:
      return interpolate(source, target, map, fill, scratch,
                         [](View frame, const Positions& at) { return bicubic(frame, at); });
    default:
      return warp_tensor(source, target, map, sampling, static_cast<int>(fill), scratch);
  }
}

}  // namespace fastload

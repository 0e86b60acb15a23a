// Pillow's samplings. It interpolates in doubles and rounds down, so the last bit of a sum can
// decide a level, and every sum here is in Pillow's order.
#include "pixels/warp.h"

#include <array>
#include <cmath>

#include "pixels/padding.h"
#include "pixels/vectors.h"
#include "pixels/warp_formulas.h"

namespace fastload {
namespace {

constexpr int kDoubleLanes = 4;
using Doubles = double __attribute__((vector_size(32)));
using Longs = int64_t __attribute__((vector_size(32)));
using Pixels = int32_t __attribute__((vector_size(16)));

// Interpolation reads a frame, a copy with a border this wide, and so checks no bounds.
constexpr int kFrame = 2;

bool is_inside(double x, double y, Size size) {
  return x >= 0 && x < size.width && y >= 0 && y < size.height;
}

void nearest_in_doubles(View source, View target, const Affine& map, uint32_t fill) {
  double row_x = map.x0 + map.xy / 2 + map.xx / 2, row_y = map.y0 + map.yy / 2 + map.yx / 2;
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

void nearest_in_fixed_point(View source, View target, const Affine& map, uint32_t fill) {
  const auto [xx, xy, x0, yx, yy, y0] = FixedPointMap(map);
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

struct Points {
  Doubles x, y;
};

Points apply(const Affine& map, Doubles x, double y) {
  return {map.xx * x + map.xy * y + map.x0, map.yx * x + map.yy * y + map.y0};
}

Points apply(const Perspective& map, Doubles x, double y) {
  const Points above = apply(map.numerator, x, y);
  const Doubles below = map.wx * x + map.wy * y + 1;
  return {above.x / below, above.y / below};
}

// Added to a whole number, it leaves that number in the low bits.
constexpr double kBias = 0x1.8p52;
constexpr int64_t kBiasBits = 0x4338'0000'0000'0000;

Doubles floor_of(Doubles values) {
  const Doubles nearest = values + kBias - kBias;
  return nearest > values ? nearest - 1 : nearest;
}

// Four points of an image: the pixel up and to the left of each, and how far past it the point is.
struct Places {
  Longs offsets;  // In bytes.
  Doubles right, down;
  Pixels inside;
};

// Reads the neighbours of four pixels.
struct Neighbours {
  // The pixel at this distance in the low half of each lane, and the next one in the high half.
  Longs pairs(int right, int down) const {
    const uint8_t* const corner = image.row(down) + right * kPixelBytes;
    const auto pair = [&](int lane) { return load<int64_t>(corner + offsets[lane]); };
    return Longs{pair(0), pair(1), pair(2), pair(3)};
  }

  View image;
  const Longs& offsets;
};

// kBias + level * 256^c, which takes only masks. The bias cancels in a difference, and a power of
// two changes no rounding.
Doubles biased(Longs pixels, int c) {
  return reinterpret_cast<Doubles>((pixels | kBiasBits) & (kBiasBits | int64_t{255} << 8 * c));
}

Longs high_halves(Longs pairs) {
  using Unsigned = uint64_t __attribute__((vector_size(32)));
  return reinterpret_cast<Longs>(reinterpret_cast<Unsigned>(pairs) >> 32);
}

// Three channels, each times 256^c.
struct Channels {
  Doubles of[3];
};

template <class ValueOf>
Channels each_channel(ValueOf value_of) {
  return {{value_of(0), value_of(1), value_of(2)}};
}

struct Bilinear {
  static Channels across(const Neighbours& around, int row, Doubles at) {
    const Longs left = around.pairs(0, row), right = high_halves(left);
    return each_channel(
        [&](int c) { return biased(left, c) - kBias + (biased(right, c) - biased(left, c)) * at; });
  }

  template <class Row>
  static Channels down(Row row, Doubles at) {
    const Channels a = row(0), b = row(1);
    return each_channel([&](int c) { return a.of[c] + (b.of[c] - a.of[c]) * at; });
  }
};

struct Bicubic {
  // Sums of levels are exact, so here they may share terms.
  static Channels across(const Neighbours& around, int row, Doubles at) {
    const Longs first = around.pairs(-1, row), second = high_halves(first);
    const Longs third = around.pairs(1, row), last = high_halves(third);
    return each_channel([&](int c) {
      const Doubles fall = biased(first, c) - biased(second, c);
      const Doubles slope = biased(third, c) - biased(first, c);
      const Doubles cube = biased(last, c) - biased(third, c) - fall;
      return biased(second, c) - kBias + at * (slope + at * (fall - cube + at * cube));
    });
  }

  template <class Row>
  static Channels down(Row row, Doubles at) {
    const Channels first = row(-1), second = row(0), third = row(1), last = row(2);
    return each_channel([&](int c) {
      return cubic_between(first.of[c], second.of[c], third.of[c], last.of[c], at);
    });
  }
};

Pixels to_pixels(const Channels& colours) {
  const auto level = [&](int c) {
    const int top = 255 << 8 * c;
    return at_most(at_least(as<Pixels>(colours.of[c]), Pixels{}), Pixels{} + top) & top;
  };
  return level(0) | level(1) | level(2);
}

// `origin` is where in a pixel the distances are measured from. Points outside go to the corner.
Places locate(View image, Points at, double origin) {
  const Longs inside = (at.x >= 0) & (at.x < static_cast<double>(image.width)) & (at.y >= 0) &
                       (at.y < static_cast<double>(image.height));
  const Doubles x = inside ? at.x - origin : Doubles{}, y = inside ? at.y - origin : Doubles{};
  const Doubles left = floor_of(x), top = floor_of(y);
  const Doubles offsets = top * static_cast<double>(image.stride) + (left * kPixelBytes + kBias);
  return {reinterpret_cast<Longs>(offsets) - kBiasBits, x - left, y - top, as<Pixels>(inside)};
}

// `sample(places)` gives their pixels. A run of points is located before any is sampled, since the
// CPU cannot look far enough ahead to overlap the two.
template <class Map, class Sample>
void sample_each(View image, View target, Map map, double origin, uint32_t fill, Sample sample) {
  constexpr int kRun = 32;
  run_vectorised([=] {
    const Pixels filled = Pixels{} + static_cast<int>(fill);
    Places run[kRun];
    for (int row = 0; row < target.height; ++row) {
      Doubles x{0.5, 1.5, 2.5, 3.5};
      uint32_t* out = pixels_of(target, row);
      for (int left = target.width; left > 0; left -= kRun * kDoubleLanes) {
        const int count = std::min(kRun, (left + kDoubleLanes - 1) / kDoubleLanes);
        for (int i = 0; i < count; ++i, x += kDoubleLanes) {
          run[i] = locate(image, apply(map, x, row + 0.5), origin);
        }
        for (int i = 0; i < count; ++i, out += kDoubleLanes) {
          const auto halves = load<std::array<uint64_t, 2>>(&run[i].inside);
          Pixels pixels = filled;
          if (halves[0] | halves[1]) pixels = run[i].inside ? sample(run[i]) : filled;
          std::memcpy(out, &pixels, sizeof pixels);
        }
      }
    }
  });
}

// Pillow interpolates wherever the position is inside the source, repeating its edge. An axis on
// which every position is a pixel's centre needs no interpolation.
template <class Curve, bool kAcross = true, bool kDown = true, class Map>
void interpolate(View source, View target, const Map& map, uint32_t fill, Buffer& scratch) {
  const View frame = scratch.image({source.width + 2 * kFrame, source.height + 2 * kFrame});
  pad(source, frame, kFrame, kFrame, Border::kEdge, 0);
  const View image = frame.crop({kFrame, kFrame, source.width, source.height});
  sample_each(image, target, map, 0.5, fill, [image](const Places& at) {
    const Neighbours around{image, at.offsets};
    const auto row = [&](int number) {
      if (kAcross) return Curve::across(around, number, at.right);
      const Longs pixels = around.pairs(0, number);
      return each_channel([&](int c) { return biased(pixels, c) - kBias; });
    };
    return to_pixels(kDown ? Curve::down(row, at.down) : row(0));
  });
}

template <class Curve>
void interpolate_affine(View source, View target, const Affine& map, uint32_t fill,
                        Buffer& scratch) {
  const auto is_whole = [](double value) { return value == std::floor(value); };
  const bool keeps_columns = map.xx == 1 && map.xy == 0 && is_whole(map.x0);
  const bool keeps_rows = map.yy == 1 && map.yx == 0 && is_whole(map.y0);
  if (keeps_columns && keeps_rows) return nearest_in_doubles(source, target, map, fill);
  if (keeps_columns) return interpolate<Curve, false, true>(source, target, map, fill, scratch);
  if (keeps_rows) return interpolate<Curve, true, false>(source, target, map, fill, scratch);
  interpolate<Curve>(source, target, map, fill, scratch);
}

}  // namespace

bool steps_in_fixed_point(const Affine& map, Size target) {
  for (const double x : {0, target.width}) {
    for (const double y : {0, target.height}) {
      if (!(std::abs(map.x_of(x, y)) < 32768 && std::abs(map.y_of(x, y)) < 32768)) return false;
    }
  }
  return map.xy != 0 || map.yx != 0;
}

void warp(View source, View target, const Affine& map, Sampling sampling, uint32_t fill,
          Buffer& scratch) {
  switch (sampling) {
    case Sampling::kNearest:
      if (!steps_in_fixed_point(map, target.size())) {
        return nearest_in_doubles(source, target, map, fill);
      }
      return nearest_in_fixed_point(source, target, map, fill);
    case Sampling::kBilinear:
      return interpolate_affine<Bilinear>(source, target, map, fill, scratch);
    case Sampling::kBicubic:
      return interpolate_affine<Bicubic>(source, target, map, fill, scratch);
    default:
      return warp_tensor(source, target, map, sampling, fill, scratch);
  }
}

void warp_perspective(View source, View target, const Perspective& map, Sampling sampling,
                      uint32_t fill, Buffer& scratch) {
  if (sampling == Sampling::kBilinear) {
    return interpolate<Bilinear>(source, target, map, fill, scratch);
  }
  if (sampling == Sampling::kBicubic) {
    return interpolate<Bicubic>(source, target, map, fill, scratch);
  }
  sample_each(source, target, map, 0, fill, [source](const Places& at) {
    return as<Pixels>(Neighbours{source, at.offsets}.pairs(0, 0));
  });
}

}  // namespace fastload

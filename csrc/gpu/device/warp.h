// Rotations, shears and shifts: the pixel that a map puts at one place of the result.
#pragma once

#include "gpu/device/idct.h"
#include "pixels/warp_formulas.h"

namespace fastload::device {

template <class Number>
bool is_inside(const Image& image, Number x, Number y) {
  return x >= 0 && x < image.width && y >= 0 && y < image.height;
}

// Pillow interpolates wherever the position is inside the source, repeating its edge.
inline int32_t interpolate(const Image& source, const Edit& edit, int column, int row) {
  const double x = edit.map.x_of(column + 0.5, row + 0.5);
  const double y = edit.map.y_of(column + 0.5, row + 0.5);
  if (!is_inside(source, x, y)) return edit.fill;
  const double left = std::floor(x - 0.5), top = std::floor(y - 0.5);
  const double right = x - 0.5 - left, down = y - 0.5 - top;
  const auto level = [&](int c) {
    const auto value = [&](int dx, int dy) -> double {
      return channel(at(source, std::clamp(static_cast<int>(left) + dx, 0, source.width - 1),
                        std::clamp(static_cast<int>(top) + dy, 0, source.height - 1)),
                     c);
    };
    const auto along = [&](auto of, double past) {
      if (edit.sampling == Sampling::kBilinear) return of(0) + (of(1) - of(0)) * past;
      return cubic_between(of(-1), of(0), of(1), of(2), past);
    };
    const auto across = [&](int dy) { return along([&](int dx) { return value(dx, dy); }, right); };
    return to_level(static_cast<int>(along(across, down)));
  };
  return join(level(0), level(1), level(2));
}

// Nearest sampling that does not step in fixed point comes as Work::kPick instead.
inline void warp(const Step& step, int tile, const Edit& edit) {
  const Image source = step.source, target = step.target;
  if (edit.sampling == Sampling::kNearest) {
    const FixedPointMap map(edit.map);
    each_pixel(step, tile, [&](int column, int row) {
      const int64_t x = (map.x0 + column * map.xx + row * map.xy) >> 16;
      const int64_t y = (map.y0 + column * map.yx + row * map.yy) >> 16;
      at(target, column, row) = is_inside(source, x, y)
                                    ? at(source, static_cast<int>(x), static_cast<int>(y))
                                    : static_cast<int32_t>(edit.fill);
    });
  } else if (edit.sampling <= Sampling::kBicubic) {
    each_pixel(step, tile,
               [&](int x, int y) { at(target, x, y) = interpolate(source, edit, x, y); });
  } else {
    const Grid grid(edit.map, {source.width, source.height}, {target.width, target.height});
    const auto marked = [&](int x, int y) {
      return is_inside(source, x, y) ? marked_inside(at(source, x, y)) : 0;
    };
    const auto sample = [&](float x, float y) {
      return sample_as_torch(x, y, edit.sampling, edit.fill, [&](int column, int row) {
        return Pairs{marked(column, row), marked(column + 1, row)};
      });
    };
    each_pixel(step, tile, [&](int x, int y) { at(target, x, y) = grid.at(x, y, sample); });
  }
}

inline void pick(const Step& step, int tile) {
  const int32_t* const data = pointer<const int32_t>(step.data);
  const int32_t fill = data[0], *columns = data + 1, *rows = columns + step.target.width;
  each_pixel(step, tile, [&](int x, int y) {
    at(step.target, x, y) =
        columns[x] < 0 || rows[y] < 0 ? fill : at(step.source, columns[x], rows[y]);
  });
}

}  // namespace fastload::device

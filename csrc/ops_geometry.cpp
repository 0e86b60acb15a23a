// Crops, resizes and flips, with torchvision's rounding and distributions.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "op.h"

namespace fastload {
namespace {

int to_side(double length) { return static_cast<int>(std::min(length, 1e9)); }

// Halves go to the even neighbour, as with Python's round().
int round_even(double value) { return to_side(std::nearbyint(value)); }

Size size_of(const OpSpec& spec) { return {spec.integer("width"), spec.integer("height")}; }

ResizeMethod method_of(const OpSpec& spec) {
  return {filter_named(spec.word("filter")), passes_named(spec.word("passes"))};
}

Op resize(const OpSpec& spec) {
  return [size = size_of(spec), method = method_of(spec)](Canvas& canvas, Rng&) {
    canvas.resize(size, method);
  };
}

// Keeps the aspect ratio. Either limit may be 0, for none.
Op resize_to_fit(const OpSpec& spec) {
  const double short_side = spec.integer("short_side"), max_side = spec.integer("max_side");
  return [=, method = method_of(spec)](Canvas& canvas, Rng&) {
    const auto [width, height] = canvas.size();
    double shorter = std::min(width, height), longer = std::max(width, height);
    if (short_side > 0) {
      longer = std::floor(short_side * longer / shorter);
      shorter = short_side;
    }
    if (max_side > 0 && (short_side == 0 || longer > max_side)) {
      shorter = std::floor(max_side * shorter / longer);
      longer = max_side;
    }
    const int narrow = to_side(shorter), wide = to_side(longer);
    canvas.resize(width <= height ? Size{narrow, wide} : Size{wide, narrow}, method);
  };
}

void pad_with_black(Canvas& canvas, Size size) {
  const View source = canvas.pixels();
  const View padded = canvas.spare(size);
  std::memset(padded.data, 0, static_cast<size_t>(padded.stride) * padded.height);
  const View middle = padded.crop({(size.width - source.width) / 2,
                                   (size.height - source.height) / 2, source.width, source.height});
  for (int y = 0; y < source.height; ++y) {
    std::memcpy(middle.row(y), source.row(y), static_cast<size_t>(source.width) * kPixelBytes);
  }
  canvas.adopt(padded);
}

Op center_crop(const OpSpec& spec) {
  return [size = size_of(spec)](Canvas& canvas, Rng&) {
    const Size image = canvas.size();
    const Size kept{std::min(size.width, image.width), std::min(size.height, image.height)};
    canvas.crop({round_even((image.width - kept.width) / 2.0),
                 round_even((image.height - kept.height) / 2.0), kept.width, kept.height});
    if (kept != size) pad_with_black(canvas, size);
  };
}

Rect anywhere(Size crop, Size image, Rng& rng) {
  const int y = rng.below(image.height - crop.height + 1);
  const int x = rng.below(image.width - crop.width + 1);
  return {x, y, crop.width, crop.height};
}

Op random_crop(const OpSpec& spec) {
  return [size = size_of(spec)](Canvas& canvas, Rng& rng) {
    const Size image = canvas.size();
    if (image.width < size.width || image.height < size.height) {
      throw Refusal("Required crop size (" + std::to_string(size.height) + ", " +
                    std::to_string(size.width) + ") is larger than input image size (" +
                    std::to_string(image.height) + ", " + std::to_string(image.width) +
                    "); resize first, or set pad_if_needed=True");
    }
    canvas.crop(anywhere(size, image, rng));
  };
}

// The crop of RandomResizedCrop: ten tries at a random area and shape, then the centre.
Op random_area_crop(const OpSpec& spec) {
  const double min_area = spec.number("scale", 0), max_area = spec.number("scale", 1);
  const double min_ratio = spec.number("ratio", 0), max_ratio = spec.number("ratio", 1);
  return [=](Canvas& canvas, Rng& rng) {
    const auto [width, height] = canvas.size();
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = static_cast<double>(width) * height * rng.uniform(min_area, max_area);
      const double ratio = std::exp(rng.uniform(std::log(min_ratio), std::log(max_ratio)));
      const Size crop{round_even(std::sqrt(area * ratio)), round_even(std::sqrt(area / ratio))};
      if (crop.width > 0 && crop.width <= width && crop.height > 0 && crop.height <= height) {
        return canvas.crop(anywhere(crop, {width, height}, rng));
      }
    }
    Size crop{width, height};
    const double ratio = static_cast<double>(width) / height;
    if (ratio < min_ratio) crop.height = round_even(width / min_ratio);
    if (ratio > max_ratio) crop.width = round_even(height * max_ratio);
    canvas.crop({(width - crop.width) / 2, (height - crop.height) / 2, crop.width, crop.height});
  };
}

Op horizontal_flip(const OpSpec& spec) {
  return [probability = spec.number("probability")](Canvas& canvas, Rng& rng) {
    if (rng.chance(probability)) canvas.mirror();
  };
}

}  // namespace

OpFactories geometry_ops() {
  return {
      {"resize", resize},
      {"resize_to_fit", resize_to_fit},
      {"center_crop", center_crop},
      {"random_crop", random_crop},
      {"random_area_crop", random_area_crop},
      {"horizontal_flip", horizontal_flip},
  };
}

}  // namespace fastload

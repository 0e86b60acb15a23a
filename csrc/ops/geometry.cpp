// The ops that crop, pad, resize and flip, with torchvision's rounding and distributions.
#include <algorithm>
#include <cmath>

#include "ops/op.h"

namespace fastload {
namespace {

int to_side(double length) { return static_cast<int>(std::min(length, 1e9)); }

// Halves go to the even neighbour, as with Python's round().
int round_even(double value) { return to_side(std::nearbyint(value)); }

Size size_of(const OpSpec& spec) { return {spec.integer("width"), spec.integer("height")}; }

Range log_of(Range range) { return {std::log(range.low), std::log(range.high)}; }

ResizeMethod method_of(const OpSpec& spec) {
  return {spec.choice<Filter>("filter", {{"nearest", Filter::kNearest},
                                         {"tensor-nearest", Filter::kTensorNearest},
                                         {"tensor-nearest-exact", Filter::kTensorNearestExact},
                                         {"box", Filter::kBox},
                                         {"bilinear", Filter::kBilinear},
                                         {"aliased-bilinear", Filter::kAliasedBilinear},
                                         {"hamming", Filter::kHamming},
                                         {"bicubic", Filter::kBicubic},
                                         {"lanczos", Filter::kLanczos}}),
          spec.choice<Passes>("passes", {{"horizontal-first", Passes::kHorizontalFirst},
                                         {"tall-first", Passes::kTallFirst},
                                         {"cheaper-first", Passes::kCheaperFirst},
                                         {"tensor-bytes", Passes::kTensorBytes},
                                         {"unrounded", Passes::kUnrounded}})};
}

FASTLOAD_OP(resize) {
  return [size = size_of(spec), method = method_of(spec)](Canvas& canvas, Rng&) {
    canvas.resize(size, method);
  };
}

// Keeps the aspect ratio. Either limit may be 0, for none.
FASTLOAD_OP(resize_to_fit) {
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

// timm's ResizeKeepRatio: `longest` is 0 to cover the size and 1 to fit inside it.
FASTLOAD_OP(resize_keeping_ratio) {
  const double longest = spec.number("longest");
  const double zoom_chance = spec.number("zoom_chance"), warp_chance = spec.number("warp_chance");
  const Range zooms = spec.range("zoom"), log_ratio = log_of(spec.range("ratio"));
  const bool zooms_area = spec.integer("zooms_area");
  return [=, size = size_of(spec), method = method_of(spec)](Canvas& canvas, Rng& rng) {
    const double width = canvas.size().width, height = canvas.size().height;
    const double across = width / size.width, down = height / size.height;
    const double shrink = std::max(across, down) * longest + std::min(across, down) * (1 - longest);
    double zoom = rng.chance(zoom_chance) ? zooms(rng) : 1, stretch = 1;
    if (zooms_area) zoom = 1 / std::sqrt(zoom);
    if (rng.chance(warp_chance)) stretch = std::exp(log_ratio(rng) / 2);
    canvas.resize({round_even(width * (zoom * stretch) / shrink),
                   round_even(height * (zoom / stretch) / shrink)},
                  method);
  };
}

void pad_canvas(Canvas& canvas, Size size, int left, int top, Border border, uint32_t fill) {
  Edit edit{Edit::kPad};
  edit.size = size;
  edit.rect = {left, top, canvas.size().width, canvas.size().height};
  edit.border = border;
  edit.fill = fill;
  canvas.apply(edit);
}

// Adds `sides` (left, top, right, bottom). If the image is still short of `width` or `height`, the
// shortfall is split between both sides, or with `doubles` is added to each.
FASTLOAD_OP(pad) {
  const Size before{spec.integer("sides", 0), spec.integer("sides", 1)};
  const Size after{spec.integer("sides", 2), spec.integer("sides", 3)};
  const auto border = spec.choice<Border>("mode", {{"constant", Border::kConstant},
                                                   {"edge", Border::kEdge},
                                                   {"reflect", Border::kReflect},
                                                   {"symmetric", Border::kSymmetric}});
  const bool doubles = spec.integer("doubles");
  // Torch reflects a tensor only once, whereas NumPy repeats the reflection.
  const bool is_limited = spec.integer("is_tensor") && border >= Border::kReflect;
  const auto widen = [=](int64_t side, int64_t first, int64_t last, int64_t least) {
    const int64_t lack = std::max<int64_t>(0, least - first - side - last);
    first += doubles ? lack : lack / 2;
    last += doubles ? lack : lack - lack / 2;
    if (is_limited && std::max(first, last) > side - (border == Border::kReflect)) {
      throw Refusal("the padding is wider than the image that it reflects; resize first");
    }
    if (first + side + last > 1 << 29) throw Refusal("the padded image is too large");
    return std::pair{static_cast<int>(first), static_cast<int>(first + side + last)};
  };
  return [=, least = size_of(spec), fill = spec.pixel("fill")](Canvas& canvas, Rng&) {
    const Size image = canvas.size();
    const auto [left, width] = widen(image.width, before.width, after.width, least.width);
    const auto [top, height] = widen(image.height, before.height, after.height, least.height);
    if (Size{width, height} != image) pad_canvas(canvas, {width, height}, left, top, border, fill);
  };
}

FASTLOAD_OP(center_crop) {
  return [size = size_of(spec)](Canvas& canvas, Rng&) {
    const Size image = canvas.size();
    const Size kept{std::min(size.width, image.width), std::min(size.height, image.height)};
    canvas.crop({round_even((image.width - kept.width) / 2.0),
                 round_even((image.height - kept.height) / 2.0), kept.width, kept.height});
    if (kept == size) return;
    pad_canvas(canvas, size, (size.width - kept.width) / 2, (size.height - kept.height) / 2,
               Border::kConstant, 0);
  };
}

// A crop whose place the caller has drawn.
FASTLOAD_OP(crop) {
  const Size size = size_of(spec);
  const Rect rect{spec.integer("left"), spec.integer("top"), size.width, size.height};
  return [=](Canvas& canvas, Rng&) {
    const auto [width, height] = canvas.size();
    if (rect.x < 0 || rect.y < 0 || rect.width > width - rect.x || rect.height > height - rect.y) {
      throw Refusal("the crop does not lie inside the image");
    }
    canvas.crop(rect);
  };
}

FASTLOAD_OP(trim) {
  return [border = spec.integer("border")](Canvas& canvas, Rng&) {
    const auto [width, height] = canvas.size();
    canvas.crop({border, border, width - 2 * border, height - 2 * border});
  };
}

FASTLOAD_OP(random_crop) {
  return [size = size_of(spec)](Canvas& canvas, Rng& rng) {
    const Size image = canvas.size();
    if (image.width < size.width || image.height < size.height) {
      throw Refusal("Required crop size (" + std::to_string(size.height) + ", " +
                    std::to_string(size.width) + ") is larger than input image size (" +
                    std::to_string(image.height) + ", " + std::to_string(image.width) +
                    "); resize first, or set pad_if_needed=True");
    }
    canvas.crop(random_place(size, image, rng));
  };
}

// The crop of RandomResizedCrop: ten tries at a random area and shape, then the centre.
FASTLOAD_OP(random_area_crop) {
  const Range scale = spec.range("scale"), ratios = spec.range("ratio"), log_ratio = log_of(ratios);
  return [=](Canvas& canvas, Rng& rng) {
    const auto [width, height] = canvas.size();
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = static_cast<double>(width) * height * scale(rng);
      const double ratio = std::exp(log_ratio(rng));
      const Size crop{round_even(std::sqrt(area * ratio)), round_even(std::sqrt(area / ratio))};
      if (crop.width > 0 && crop.width <= width && crop.height > 0 && crop.height <= height) {
        return canvas.crop(random_place(crop, {width, height}, rng));
      }
    }
    Size crop{width, height};
    const double ratio = static_cast<double>(width) / height;
    if (ratio < ratios.low) crop.height = round_even(width / ratios.low);
    if (ratio > ratios.high) crop.width = round_even(height * ratios.high);
    canvas.crop({(width - crop.width) / 2, (height - crop.height) / 2, crop.width, crop.height});
  };
}

FASTLOAD_OP(horizontal_flip) {
  return [probability = spec.number("probability")](Canvas& canvas, Rng& rng) {
    if (rng.chance(probability)) canvas.mirror();
  };
}

FASTLOAD_OP(vertical_flip) {
  return [](Canvas& canvas, Rng&) { canvas.flip_vertically(); };
}

}  // namespace
}  // namespace fastload

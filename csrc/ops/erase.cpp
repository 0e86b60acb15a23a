// The ops that erase random rectangles, for torchvision's and timm's RandomErasing.
#include <algorithm>
#include <cmath>

#include "ops/op.h"

namespace fastload {
namespace {

// Calls `erase(canvas, rng, rect)` for a random number of rectangles, which share the area.
template <class Erase>
Op erasing(const OpSpec& spec, Erase erase) {
  const Range scale = spec.range("scale"), log_ratio = spec.range("log_ratio");
  const int fewest = spec.integer("count", 0), most = spec.integer("count", 1);
  return [=](Canvas& canvas, Rng& rng) {
    const Size image = canvas.size();
    const int count = fewest + rng.below(most - fewest + 1);
    for (int number = 0; number < count; ++number) {
      for (int attempt = 0; attempt < 10; ++attempt) {
        const double area = scale(rng) * image.width * image.height / count;
        const double ratio = std::exp(log_ratio(rng));
        const double height = std::nearbyint(std::sqrt(area * ratio));
        const double width = std::nearbyint(std::sqrt(area / ratio));
        if (!(height < image.height && width < image.width)) continue;
        erase(canvas, rng,
              random_place({static_cast<int>(width), static_cast<int>(height)}, image, rng));
        break;
      }
    }
  };
}

// Erases with a colour, in the image itself.
FASTLOAD_OP(erase_levels) {
  return erasing(spec, [fill = spec.pixel("fill")](Canvas& canvas, Rng&, Rect rect) {
    Edit edit{Edit::kFill};
    edit.rect = rect;
    edit.fill = fill;
    canvas.apply(edit);
  });
}

// Erases with values of the output's dtype, so only crops and flips may follow. Without
// `per_pixel`, noise is drawn once for each channel.
FASTLOAD_OP(erase_values) {
  Patch fill{};
  fill.dtype = spec.choice<Dtype>("dtype", {{"uint8", Dtype::kUint8},
                                            {"float16", Dtype::kFloat16},
                                            {"bfloat16", Dtype::kBfloat16},
                                            {"float32", Dtype::kFloat32},
                                            {"float64", Dtype::kFloat64}});
  for (size_t c = 0; c < std::min(std::size(fill.value), spec.list("value").size()); ++c) {
    fill.value[c] = spec.number("value", c);
    fill.spread[c] = spec.number("spread", c);
  }
  const bool per_pixel = spec.integer("per_pixel");
  return erasing(spec, [=](Canvas& canvas, Rng& rng, Rect rect) {
    Patch& patch = canvas.patches.emplace_back(fill);
    patch.rect = rect;
    patch.seed = rng.bits();
    for (size_t c = 0; c < std::size(patch.value) && !per_pixel; ++c) {
      if (patch.spread[c] != 0) patch.value[c] += patch.spread[c] * rng.normal();
      patch.spread[c] = 0;
    }
  });
}

}  // namespace
}  // namespace fastload

// RandomErasing, torchvision's and timm's.
#include <algorithm>
#include <cmath>

#include "ops/op.h"
#include "pixels/padding.h"

namespace fastload {
namespace {

// Calls `erase(canvas, rng, rect)` for a random number of rectangles, which share the area.
template <class Erase>
Op erasing(const OpSpec& spec, Erase erase) {
  const double min_area = spec.number("scale", 0), max_area = spec.number("scale", 1);
  const double min_log = spec.number("log_ratio", 0), max_log = spec.number("log_ratio", 1);
  const int fewest = spec.integer("count", 0), most = spec.integer("count", 1);
  return [=](Canvas& canvas, Rng& rng) {
    const Size image = canvas.size();
    const int count = fewest + rng.below(most - fewest + 1);
    for (int number = 0; number < count; ++number) {
      for (int attempt = 0; attempt < 10; ++attempt) {
        const double area = rng.uniform(min_area, max_area) * image.width * image.height / count;
        const double ratio = std::exp(rng.uniform(min_log, max_log));
        const double height = std::nearbyint(std::sqrt(area * ratio));
        const double width = std::nearbyint(std::sqrt(area / ratio));
        if (!(height < image.height && width < image.width)) continue;
        erase(canvas, rng,
              anywhere({static_cast<int>(width), static_cast<int>(height)}, image, rng));
        break;
      }
    }
  };
}

Op erase_levels(const OpSpec& spec) {
  return erasing(spec, [fill = spec.pixel("fill")](Canvas& canvas, Rng&, Rect rect) {
    const View area = canvas.pixels().crop(rect);
    for (int y = 0; y < area.height; ++y) std::fill_n(pixels_of(area, y), area.width, fill);
  });
}

// Only crops and flips may follow. Without `per_pixel`, noise is drawn once for each channel.
Op erase_values(const OpSpec& spec) {
  Patch ink{{}, element_named(spec.word("dtype")), {}, {}, 0};
  for (size_t c = 0; c < std::min(ink.value.size(), spec.list("value").size()); ++c) {
    ink.value[c] = spec.number("value", c);
    ink.spread[c] = spec.number("spread", c);
  }
  const bool per_pixel = spec.integer("per_pixel");
  return erasing(spec, [=](Canvas& canvas, Rng& rng, Rect rect) {
    Patch& patch = canvas.patches.emplace_back(ink);
    patch.rect = rect;
    patch.seed = rng.bits();
    for (size_t c = 0; c < patch.value.size() && !per_pixel; ++c) {
      if (patch.spread[c] != 0) patch.value[c] += patch.spread[c] * rng.normal();
      patch.spread[c] = 0;
    }
  });
}

}  // namespace

OpFactories erase_ops() { return {{"erase_levels", erase_levels}, {"erase_values", erase_values}}; }

}  // namespace fastload

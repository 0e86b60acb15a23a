// The ops that change colours. Most give the same result before or after a horizontal flip, and so
// leave one pending.
#include <algorithm>
#include <array>

#include "ops/op.h"
#include "pixels/blur.h"
#include "pixels/box_blur.h"
#include "pixels/colour.h"

namespace fastload {
namespace {

using Table = std::array<uint8_t, 256>;
using Histogram = std::array<int, 256>;

Library library_of(const OpSpec& spec) {
  return spec.choice<Library>("library", {{"pillow", Library::kPillow},
                                          {"tensor-v1", Library::kTensorV1},
                                          {"tensor-v2", Library::kTensorV2}});
}

// `adjust(image, magnitude, library)` works in place.
template <class Adjust>
Op adjusting(const OpSpec& spec, Adjust adjust) {
  return [=, magnitude = magnitude_of(spec), library = library_of(spec)](Canvas& canvas, Rng& rng) {
    adjust(canvas.unmirrored_pixels(), magnitude(rng), library);
  };
}

FASTLOAD_OP(grey) {
  return [library = library_of(spec)](Canvas& canvas, Rng&) {
    to_grey(canvas.unmirrored_pixels(), library);
  };
}

FASTLOAD_OP(brightness) {
  return adjusting(spec, [](View image, double by, Library) { adjust_brightness(image, by); });
}

FASTLOAD_OP(contrast) {
  const bool is_grey = spec.integer("channels") == 1;
  return adjusting(spec, [=](View image, double by, Library library) {
    adjust_contrast(image, by, library, is_grey);
  });
}

FASTLOAD_OP(saturation) { return adjusting(spec, adjust_saturation); }
FASTLOAD_OP(hue) { return adjusting(spec, adjust_hue); }

FASTLOAD_OP(sharpness) {
  return [magnitude = magnitude_of(spec), library = library_of(spec)](Canvas& canvas, Rng& rng) {
    const View source = canvas.pixels(), target = canvas.spare(source.size());
    adjust_sharpness(source, target, magnitude(rng), library);
    canvas.adopt(target);
  };
}

FASTLOAD_OP(blur) {
  const Size kernel{spec.integer("kernel", 0), spec.integer("kernel", 1)};
  return [=, sigma = magnitude_of(spec)](Canvas& canvas, Rng& rng) {
    gaussian_blur(canvas.unmirrored_pixels(), kernel, sigma(rng), canvas.scratch);
  };
}

FASTLOAD_OP(box_blur) {
  return [sigma = magnitude_of(spec)](Canvas& canvas, Rng& rng) {
    box_blur(canvas.unmirrored_pixels(), sigma(rng), canvas.scratch);
  };
}

// Clamps each value to 0 to 255 and rounds it down.
template <class ValueOf>
Table table_of(ValueOf value_of) {
  Table table;
  for (int level = 0; level < 256; ++level) table[level] = to_uint8(value_of(level));
  return table;
}

Table unchanged() {
  return table_of([](int level) { return level; });
}

template <class Visit>
void each_pixel(View image, Visit visit) {
  for (int y = 0; y < image.height; ++y) {
    uint8_t *pixel = image.row(y), *const end = pixel + std::ptrdiff_t{image.width} * kPixelBytes;
    for (; pixel != end; pixel += kPixelBytes) visit(pixel);
  }
}

void look_up(View image, const Table& red, const Table& green, const Table& blue) {
  each_pixel(image, [&](uint8_t* pixel) {
    const uint32_t changed = red[pixel[0]] | green[pixel[1]] << 8 | blue[pixel[2]] << 16;
    std::memcpy(pixel, &changed, sizeof changed);
  });
}

FASTLOAD_OP(posterize) {
  return adjusting(spec, [](View image, double bits, Library) { posterize(image, bits); });
}

FASTLOAD_OP(solarize) {
  return adjusting(spec, [](View image, double from, Library) { solarize(image, from); });
}

FASTLOAD_OP(solarize_add) {
  return adjusting(spec, [](View image, double added, Library) {
    const Table table = table_of([&](int level) { return level + (level < 128 ? added : 0); });
    look_up(image, table, table, table);
  });
}

// `table_for(histogram, darkest, lightest)` is called for each channel that is not flat.
template <class TableFor>
Op by_histogram(TableFor table_for) {
  return [=](Canvas& canvas, Rng&) {
    const View image = canvas.unmirrored_pixels();
    std::array<Histogram, 3> counts{};
    each_pixel(image, [&](const uint8_t* pixel) {
      for (int c = 0; c < 3; ++c) ++counts[c][pixel[c]];
    });
    std::array<Table, 3> tables;
    for (int c = 0; c < 3; ++c) {
      int darkest = 0, lightest = 255;
      while (counts[c][darkest] == 0) ++darkest;
      while (counts[c][lightest] == 0) --lightest;
      tables[c] = darkest == lightest ? unchanged() : table_for(counts[c], darkest, lightest);
    }
    look_up(image, tables[0], tables[1], tables[2]);
  };
}

FASTLOAD_OP(autocontrast) {
  return by_histogram([library = library_of(spec)](const Histogram&, int darkest, int lightest) {
    const auto range = static_cast<float>(lightest - darkest);
    return table_of([&](int level) -> double {
      const auto above = static_cast<float>(level - darkest);
      if (library == Library::kTensorV1) return above * (1 / range * 255);
      if (library == Library::kTensorV2) return above / (range * (1.0f / 255));
      return level * (255.0 / range) - darkest * (255.0 / range);
    });
  });
}

FASTLOAD_OP(equalize) {
  return by_histogram([](const Histogram& counts, int, int lightest) {
    Histogram darker{};
    for (int level = 1; level < 256; ++level) darker[level] = darker[level - 1] + counts[level - 1];
    const int step = darker[lightest] / 255;
    if (step == 0) return unchanged();
    return table_of([&](int level) { return (darker[level] + step / 2) / step; });
  });
}

}  // namespace
}  // namespace fastload

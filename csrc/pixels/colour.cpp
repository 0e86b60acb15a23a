#include "pixels/colour.h"

#include <array>
#include <cmath>
#include <type_traits>

#include "pixels/colour_formulas.h"
#include "pixels/hue_formulas.h"
#include "pixels/vectors.h"

namespace fastload {
namespace {

// Makes the library a constant, so that no kernel branches on it.
template <class Work>
void for_library(Library library, Work work) {
  using std::integral_constant;
  if (library == Library::kPillow) work(integral_constant<Library, Library::kPillow>{});
  if (library == Library::kTensorV1) work(integral_constant<Library, Library::kTensorV1>{});
  if (library == Library::kTensorV2) work(integral_constant<Library, Library::kTensorV2>{});
}

double total_luma(View image, Library library) {
  int64_t total = 0;
  for_library(library, [&](auto known) {
    run_vectorised([&] {
      for (int y = 0; y < image.height; ++y) {
        // Unsigned, a lane holds the sum of a row of 2^27 pixels.
        Naturals sums{};
        for (int x = 0; x < image.width; x += kLanes) {
          const Ints pixels = load<Ints>(image.row(y) + std::ptrdiff_t{x} * kPixelBytes);
          sums += as<Naturals>(luma(pixels, known) & (lane_numbers() < image.width - x));
        }
        for (int lane = 0; lane < kLanes; ++lane) total += sums[lane];
      }
    });
  });
  return static_cast<double>(total);
}

template <class Visit>
void each_pixel(View image, Visit visit) {
  for (int y = 0; y < image.height; ++y) {
    uint8_t *pixel = image.row(y), *const end = pixel + std::ptrdiff_t{image.width} * kPixelBytes;
    for (; pixel != end; pixel += kPixelBytes) visit(pixel);
  }
}

}  // namespace

void to_grey(View image, Library library) {
  for_library(library, [&](auto known) {
    change_pixels(image, [=](Ints pixels) { return greyed(pixels, known); });
  });
}

void adjust_brightness(View image, double factor) {
  const auto gain = static_cast<float>(factor);
  change_pixels(image, [=](Ints pixels) { return brightened(pixels, gain); });
}

void adjust_saturation(View image, double factor, Library library) {
  const Blend blend(factor);
  for_library(library, [&](auto known) {
    change_pixels(image, [=](Ints pixels) { return blend.saturated(pixels, known); });
  });
}

void adjust_contrast(View image, double factor, Library library, bool is_grey) {
  const double total = total_luma(image, luma_for_contrast(library, is_grey));
  const float pivot = contrast_pivot(total, image.size(), library);
  const Blend blend(factor);
  for_library(library, [&](auto known) {
    change_pixels(image,
                  [=](Ints pixels) { return blend.with_level(pixels, Floats{} + pivot, known); });
  });
}

void adjust_hue(View image, double turns, Library library) {
  with_hue(turns, library, [&](auto hue) {
    change_pixels(
        image, [=](Ints pixels) { return hue.from_pixels(pixels); },
        [=](const Hsv& colour) { return hue.turn(colour); },
        [=](const Hsv& colour) { return hue.to_pixels(colour); });
  });
}

void posterize(View image, double bits) {
  change_pixels(image, [kept = posterize_mask(bits)](Ints pixels) { return pixels & kept; });
}

void solarize(View image, double threshold) {
  using Levels = uint8_t __attribute__((vector_size(sizeof(Ints))));
  if (threshold > 255) return;
  const auto first = static_cast<uint8_t>(threshold > 0 ? std::ceil(threshold) : 0);
  change_pixels(image, [=](Ints pixels) {
    return pixels ^ reinterpret_cast<Ints>(reinterpret_cast<Levels>(pixels) >= first);
  });
}

void look_up(View image, const LevelTables& tables) {
  const auto& [red, green, blue] = tables;
  const uint8_t *const reds = red.data(), *const greens = green.data(), *const blues = blue.data();
  each_pixel(image, [=](uint8_t* pixel) {
    const uint32_t changed = reds[pixel[0]] | greens[pixel[1]] << 8 | blues[pixel[2]] << 16;
    std::memcpy(pixel, &changed, sizeof changed);
  });
}

void solarize_add(View image, double added) {
  LevelTables::value_type table;
  for (int level = 0; level < 256; ++level) table[level] = solarize_added(level, added);
  look_up(image, {table, table, table});
}

void spread_levels(View image, const Edit& edit) {
  std::array<std::array<int, 256>, 3> counts{};
  each_pixel(image, [&](const uint8_t* pixel) {
    for (int c = 0; c < 3; ++c) ++counts[c][pixel[c]];
  });
  LevelTables tables;
  for (int c = 0; c < 3; ++c) fill_spread_table(edit, counts[c].data(), tables[c].data());
  look_up(image, tables);
}

void adjust_sharpness(View source, View target, double factor, Library library) {
  const Blend blend(factor);
  for (int y = 0; y < source.height; ++y) {
    std::memcpy(target.row(y), source.row(y), static_cast<size_t>(source.width) * kPixelBytes);
  }
  if (source.width < 3 || source.height < 3) return;
  // The border is not smoothed. Only v1 still blends it with itself, which can lose a level.
  if (library == Library::kTensorV1) {
    change_pixels(target,
                  [=](Ints pixels) { return blend.sharpened(pixels, pixels, Library::kTensorV1); });
  }
  for_library(library, [&](auto known) {
    run_vectorised([=] {
      for (int y = 1; y < source.height - 1; ++y) {
        for (int x = 1; x < source.width - 1; x += kLanes) {
          const std::ptrdiff_t offset = std::ptrdiff_t{x} * kPixelBytes;
          const auto at = [&](int right, int down) {
            return load<Ints>(source.row(y + down) + offset + right * kPixelBytes);
          };
          store(target.row(y) + offset, blend.sharpened(at(0, 0), smoothed(at), known),
                source.width - 1 - x);
        }
      }
    });
  });
}

}  // namespace fastload

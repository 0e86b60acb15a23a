#include "pixels/colour.h"

#include <cmath>
#include <type_traits>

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

// ITU-R 601 weights. Pillow rounds to the nearest level and torch rounds down.
Ints luma(Ints pixels, Library library) {
  if (library == Library::kPillow) {
    return (channel(pixels, 0) * 19595 + channel(pixels, 1) * 38470 + channel(pixels, 2) * 7471 +
            0x8000) >>
           16;
  }
  const Floats red = levels(pixels, 0) * 0.2989f, green = levels(pixels, 1),
               blue = levels(pixels, 2);
  if (library == Library::kTensorV1) return as<Ints>(red + green * 0.587f + blue * 0.114f);
  return as<Ints>(fused(blue, 0.114f, fused(green, 0.587f, red)));
}

// factor * image + (1 - factor) * dull, where `dull` is a grey, flat or smoothed copy.
struct Blend {
  explicit Blend(double factor)
      : own(static_cast<float>(factor)), rest(static_cast<float>(1 - factor)) {}

  Floats operator()(Floats image, Floats dull, Library library) const {
    if (library == Library::kPillow) return dull + own * (image - dull);
    if (library == Library::kTensorV1) return own * image + rest * dull;
    return fused(dull, rest, own * image);
  }

  float own, rest;
};

double mean_luma(View image, Library library) {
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
  return static_cast<double>(total) / (static_cast<double>(image.width) * image.height);
}

// The 3 x 3 mean that counts its centre five times, rounded: 5041 / 65536 is near enough 1 / 13.
// Red and blue share a lane, 16 bits each.
Ints smoothed(const uint8_t* centre, std::ptrdiff_t stride) {
  constexpr int kRedAndBlue = 0xff00ff, kGreen = 0xff00;
  Ints red_blue = (load<Ints>(centre) & kRedAndBlue) * 4, green = (load<Ints>(centre) & kGreen) * 4;
  for (int y = -1; y <= 1; ++y) {
    for (int x = -1; x <= 1; ++x) {
      const Ints pixels = load<Ints>(centre + y * stride + x * kPixelBytes);
      red_blue += pixels & kRedAndBlue;
      green += pixels & kGreen;
    }
  }
  const auto mean = [](Ints sum) { return (sum * 5041 + 0x8000) >> 16; };
  return join(mean(red_blue & 0xffff), mean(green >> 8), mean(red_blue >> 16));
}

}  // namespace

void to_grey(View image, Library library) {
  for_library(library, [&](auto known) {
    change_pixels(image, [=](Ints pixels) { return luma(pixels, known) * 0x010101; });
  });
}

void adjust_brightness(View image, double factor) {
  change_pixels(image, [gain = static_cast<float>(factor)](Ints pixels) {
    return from_channels([&](int c) { return levels(pixels, c) * gain; });
  });
}

void adjust_saturation(View image, double factor, Library library) {
  for_library(library, [&](auto known) {
    change_pixels(image, [=, blend = Blend(factor)](Ints pixels) {
      const Floats grey = as<Floats>(luma(pixels, known));
      return from_channels([&](int c) { return blend(levels(pixels, c), grey, known); });
    });
  });
}

void adjust_contrast(View image, double factor, Library library, bool is_grey) {
  // Pillow's weights sum to exactly one.
  const double exact = mean_luma(image, is_grey ? Library::kPillow : library);
  const auto mean =
      static_cast<float>(library == Library::kPillow ? std::floor(exact + 0.5) : exact);
  for_library(library, [&](auto known) {
    change_pixels(image, [=, blend = Blend(factor)](Ints pixels) {
      return from_channels([&](int c) { return blend(levels(pixels, c), Floats{} + mean, known); });
    });
  });
}

void posterize(View image, double bits) {
  const int kept = (0xff00 >> (bits > 0 ? static_cast<int>(std::min(bits, 8.0)) : 0)) & 255;
  change_pixels(image, [=](Ints pixels) { return pixels & kept * 0x010101; });
}

void solarize(View image, double threshold) {
  using Levels = uint8_t __attribute__((vector_size(sizeof(Ints))));
  if (threshold > 255) return;
  const auto first = static_cast<uint8_t>(threshold > 0 ? std::ceil(threshold) : 0);
  change_pixels(image, [=](Ints pixels) {
    return pixels ^ reinterpret_cast<Ints>(reinterpret_cast<Levels>(pixels) >= first);
  });
}

void adjust_sharpness(View source, View target, double factor, Library library) {
  const Blend blend(factor);
  for (int y = 0; y < source.height; ++y) {
    std::memcpy(target.row(y), source.row(y), static_cast<size_t>(source.width) * kPixelBytes);
  }
  if (source.width < 3 || source.height < 3) return;
  // The border is not smoothed. Only v1 still blends it with itself, which can lose a level.
  if (library == Library::kTensorV1) {
    change_pixels(target, [=](Ints pixels) {
      return from_channels(
          [&](int c) { return blend(levels(pixels, c), levels(pixels, c), Library::kTensorV1); });
    });
  }
  for_library(library, [&](auto known) {
    run_vectorised([=] {
      for (int y = 1; y < source.height - 1; ++y) {
        for (int x = 1; x < source.width - 1; x += kLanes) {
          const std::ptrdiff_t offset = std::ptrdiff_t{x} * kPixelBytes;
          const Ints pixels = load<Ints>(source.row(y) + offset);
          const Ints smooth = smoothed(source.row(y) + offset, source.stride);
          const Ints result = from_channels([&](int c) {
            const Floats own = levels(pixels, c), dull = levels(smooth, c);
            if (known == Library::kTensorV2) return fused(dull - own, blend.rest, own);
            return blend(own, dull, known);
          });
          store(target.row(y) + offset, result, source.width - 1 - x);
        }
      }
    });
  });
}

}  // namespace fastload

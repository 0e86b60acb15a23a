#include "pixels/box_blur.h"

#include <cmath>

#include "pixels/padding.h"
#include "pixels/vectors.h"

namespace fastload {
namespace {

// Three such boxes have the wanted variance (Gwosdek et al., 2011).
Box box_for(float sigma) {
  const float variance = sigma * sigma / 3;
  const auto length = static_cast<float>(std::sqrt(12.0 * variance + 1));
  const float whole = std::floor((length - 1) / 2);
  const float reach = whole + (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) /
                                  (6 * (variance - (whole + 1) * (whole + 1)));
  const auto radius = static_cast<int>(reach);
  const auto inner = static_cast<uint32_t>(0x1p24f / (reach * 2 + 1));
  return {radius, inner, ((1 << 24) - (2 * radius + 1) * inner) / 2};
}

// Blurs eight pixels with their neighbours, which are `step` bytes apart.
Ints blurred(Box box, const uint8_t* centre, std::ptrdiff_t step) {
  const Ints before = load<Ints>(centre - (box.radius + 1) * step);
  const Ints after = load<Ints>(centre + (box.radius + 1) * step);
  Ints sums[3] = {};
  for (int distance = -box.radius; distance <= box.radius; ++distance) {
    const Ints pixels = load<Ints>(centre + distance * step);
    for (int c = 0; c < 3; ++c) sums[c] += channel(pixels, c);
  }
  const auto level = [&](int c) {
    const Naturals ends = as<Naturals>(channel(before, c) + channel(after, c));
    return as<Ints>((as<Naturals>(sums[c]) * box.inner + ends * box.outer + (1 << 23)) >> 24);
  };
  return join(level(0), level(1), level(2));
}

}  // namespace

void box_blur(View image, double sigma, Buffer& scratch) {
  if (!(sigma >= 0 && sigma < 1000)) throw Refusal("the blur's radius is out of range");
  const Box box = box_for(static_cast<float>(sigma));
  if (box.radius <= kMaxVectorBoxRadius) {
    FASTLOAD_IF_AVX2(return box_blur_avx2(image, box, scratch));
  }
  for (int pass = 0; pass < 6; ++pass) {
    const int left = pass < 3 ? box.radius + 1 : 0, top = box.radius + 1 - left;
    const View frame = scratch.image({image.width + 2 * left, image.height + 2 * top});
    pad(image, frame, left, top, Border::kEdge, 0);
    const std::ptrdiff_t step = pass < 3 ? kPixelBytes : frame.stride;
    run_vectorised([=] {
      for (int y = 0; y < image.height; ++y) {
        for (int x = 0; x < image.width; x += kLanes) {
          const auto* centre = reinterpret_cast<uint8_t*>(pixels_of(frame, top + y) + left + x);
          store(pixels_of(image, y) + x, blurred(box, centre, step), image.width - x);
        }
      }
    });
  }
}

}  // namespace fastload

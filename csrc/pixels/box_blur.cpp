#include "pixels/box_blur.h"

#include <cmath>

#include "pixels/colour_formulas.h"
#include "pixels/padding.h"
#include "pixels/vectors.h"

namespace fastload {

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

void box_blur(View image, double sigma, Buffer& scratch) {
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
          const auto at = [&](int distance) { return load<Ints>(centre + distance * step); };
          store(pixels_of(image, y) + x, box_blurred(box, at), image.width - x);
        }
      }
    });
  }
}

}  // namespace fastload

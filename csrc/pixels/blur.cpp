#include "pixels/blur.h"

#include <cmath>

#include "pixels/colour_formulas.h"
#include "pixels/vectors.h"

namespace fastload {
namespace {

int radius_of(const std::vector<float>& weights) { return static_cast<int>(weights.size()) - 1; }

// `at(distance)` points to the red lanes at that distance; green and blue follow, `plane` apart.
template <class At>
Colours weigh(const std::vector<float>& weights, std::ptrdiff_t plane, At at) {
  return weighed_evenly(weights.data(), radius_of(weights), [&](int distance) {
    const float* red = at(distance);
    return Colours{load<Floats>(red), load<Floats>(red + plane), load<Floats>(red + 2 * plane)};
  });
}

// Spreads a row over three planes of `line`, reflects its ends, and blurs it into `target`.
void blur_row(const uint8_t* row, int width, const std::vector<float>& weights, float* line,
              std::ptrdiff_t plane, float* target) {
  const int radius = radius_of(weights);
  line += radius;
  for (std::ptrdiff_t x = 0; x < width; x += kLanes) {
    const Ints pixels = load<Ints>(row + x * kPixelBytes);
    for (int c = 0; c < 3; ++c) store(line + c * plane + x, levels(pixels, c));
  }
  for (int c = 0; c < 3; ++c) {
    float *first = line + c * plane, *last = first + width - 1;
    for (int distance = 1; distance <= radius; ++distance) {
      first[-distance] = first[distance];
      last[distance] = last[-distance];
    }
  }
  for (int x = 0; x < width; x += kLanes) {
    const Colours sum = weigh(weights, plane, [&](int distance) { return line + x + distance; });
    store(target + x, sum.red);
    store(target + plane + x, sum.green);
    store(target + 2 * plane + x, sum.blue);
  }
}

}  // namespace

std::vector<float> half_kernel(int side, double sigma) {
  std::vector<float> weights{1};
  double total = 1;
  for (int distance = 1; distance <= side / 2; ++distance) {
    const double weight = std::exp(-0.5 * (distance / sigma) * (distance / sigma));
    if (!(weight > 1e-5)) break;
    weights.push_back(static_cast<float>(weight));
    total += 2 * weight;
  }
  for (float& weight : weights) weight = static_cast<float>(weight / total);
  return weights;
}

void gaussian_blur(View image, Size kernel, double sigma, Buffer& scratch) {
  const std::vector<float> across = half_kernel(kernel.width, sigma);
  const std::vector<float> down = half_kernel(kernel.height, sigma);
  // Only the rows that the vertical pass is reading are kept, in a ring that fits the cache.
  const int radius = radius_of(down), ring_rows = 2 * radius + 1;
  const std::ptrdiff_t plane = (image.width + 2 * radius_of(across)) / kLanes * kLanes + 2 * kLanes;
  auto* const line =
      reinterpret_cast<float*>(scratch.reserve((ring_rows + 1) * 3 * plane * sizeof(float)));
  std::fill_n(line, 3 * plane, 0.0f);
  const auto ring = [&](int y) { return line + (1 + y % ring_rows) * 3 * plane; };
  std::vector<const float*> window(ring_rows);
  run_vectorised([&] {
    const int last = image.height - 1;
    for (int y = 0, next = 0; y <= last; ++y) {
      for (; next <= std::min(y + radius, last); ++next) {
        blur_row(image.row(next), image.width, across, line, plane, ring(next));
      }
      for (int i = 0; i < ring_rows; ++i) {
        window[i] = ring(last - std::abs(last - std::abs(y + i - radius)));
      }
      for (int x = 0; x < image.width; x += kLanes) {
        const Colours sum =
            weigh(down, plane, [&](int distance) { return window[radius + distance] + x; });
        store(image.row(y) + std::ptrdiff_t{x} * kPixelBytes, sum.rounded_half_up(),
              image.width - x);
      }
    }
  });
}

}  // namespace fastload

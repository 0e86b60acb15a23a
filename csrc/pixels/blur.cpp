#include "pixels/blur.h"

#include <cmath>
#include <vector>

#include "pixels/vectors.h"

namespace fastload {
namespace {

// The weights from the centre outwards, less the tail that adds up to under a hundredth of a level.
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

int radius_of(const std::vector<float>& weights) { return static_cast<int>(weights.size()) - 1; }

struct Colours {
  Floats red, green, blue;
};

// `at(distance)` points to the red lanes at that distance; green and blue follow, `plane` apart.
template <class At>
Colours weigh(const std::vector<float>& weights, std::ptrdiff_t plane, At at) {
  const auto term = [&](int distance, int c) { return load<Floats>(at(distance) + c * plane); };
  Colours sum{term(0, 0) * weights[0], term(0, 1) * weights[0], term(0, 2) * weights[0]};
  for (int distance = radius_of(weights); distance > 0; --distance) {
    sum.red += (term(-distance, 0) + term(distance, 0)) * weights[distance];
    sum.green += (term(-distance, 1) + term(distance, 1)) * weights[distance];
    sum.blue += (term(-distance, 2) + term(distance, 2)) * weights[distance];
  }
  return sum;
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

void gaussian_blur(View image, Size kernel, double sigma, Buffer& scratch) {
  if (kernel.width / 2 >= image.width || kernel.height / 2 >= image.height) {
    throw Refusal("the image is too small to reflect for GaussianBlur's kernel_size; resize first");
  }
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
        const Ints pixels =
            join(as<Ints>(sum.red + 0.5f), as<Ints>(sum.green + 0.5f), as<Ints>(sum.blue + 0.5f));
        store(image.row(y) + std::ptrdiff_t{x} * kPixelBytes, pixels, image.width - x);
      }
    }
  });
}

}  // namespace fastload

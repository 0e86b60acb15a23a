#include "pixels/blur.h"

#include <cmath>
#include <vector>

#include "pixels/padding.h"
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

// A box of 2 * radius + 1 pixels and a fraction of one more at each end, such that three of them
// have the wanted variance (Gwosdek et al., 2011). The weights are out of 2^24.
struct Box {
  explicit Box(float sigma) {
    const float variance = sigma * sigma / 3;
    const auto length = static_cast<float>(std::sqrt(12.0 * variance + 1));
    const float whole = std::floor((length - 1) / 2);
    const float reach = whole + (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) /
                                    (6 * (variance - (whole + 1) * (whole + 1)));
    radius = static_cast<int>(reach);
    inner = static_cast<uint32_t>(0x1p24f / (reach * 2 + 1));
    outer = ((1 << 24) - (2 * radius + 1) * inner) / 2;
  }

  // Blurs eight pixels with their neighbours, which are `step` bytes apart.
  Ints operator()(const uint8_t* centre, std::ptrdiff_t step) const {
    const Ints before = load<Ints>(centre - (radius + 1) * step);
    const Ints after = load<Ints>(centre + (radius + 1) * step);
    Ints sums[3] = {};
    for (int distance = -radius; distance <= radius; ++distance) {
      const Ints pixels = load<Ints>(centre + distance * step);
      for (int c = 0; c < 3; ++c) sums[c] += channel(pixels, c);
    }
    const auto level = [&](int c) {
      const Naturals ends = as<Naturals>(channel(before, c) + channel(after, c));
      return as<Ints>((as<Naturals>(sums[c]) * inner + ends * outer + (1 << 23)) >> 24);
    };
    return join(level(0), level(1), level(2));
  }

  int radius;
  uint32_t inner, outer;
};

}  // namespace

void box_blur(View image, double sigma, Buffer& scratch) {
  if (!(sigma >= 0 && sigma < 1000)) throw Refusal("the blur's radius is out of range");
  const Box box(static_cast<float>(sigma));
  for (int pass = 0; pass < 6; ++pass) {
    const int left = pass < 3 ? box.radius + 1 : 0, top = box.radius + 1 - left;
    const View frame = scratch.image({image.width + 2 * left, image.height + 2 * top});
    pad(image, frame, left, top, Border::kEdge, 0);
    const std::ptrdiff_t step = pass < 3 ? kPixelBytes : frame.stride;
    run_vectorised([=] {
      for (int y = 0; y < image.height; ++y) {
        for (int x = 0; x < image.width; x += kLanes) {
          const auto* centre = reinterpret_cast<uint8_t*>(pixels_of(frame, top + y) + left + x);
          store(pixels_of(image, y) + x, box(centre, step), image.width - x);
        }
      }
    });
  }
}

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

// The taps of a resize along one axis: which source pixels make each output pixel, and with what
// weights. They follow the rules that Pillow and torch share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <vector>

namespace fastload {

constexpr double kPi = 3.14159265358979323846;

enum class Filter {
  kNearest,        // Pillow's.
  kTensorNearest,  // Torch's "nearest", which is half a pixel off.
  kTensorNearestExact,
  kBox,
  kBilinear,
  kAliasedBilinear,  // Torch's, with antialias=False.
  kHamming,
  kBicubic,
  kLanczos,
};

inline double sinc(double x) { return x == 0 ? 1 : std::sin(kPi * x) / (kPi * x); }

inline double radius_of(Filter filter) {
  if (filter == Filter::kBox) return 0.5;
  return filter == Filter::kLanczos ? 3 : filter == Filter::kBicubic ? 2 : 1;
}

inline double weight_at(Filter filter, double offset) {
  const double x = std::abs(offset);
  switch (filter) {
    case Filter::kBox:
      return offset > -0.5 && offset <= 0.5 ? 1 : 0;
    case Filter::kHamming:
      return x < 1 ? sinc(x) * (0.54 + 0.46 * std::cos(kPi * x)) : 0;
    case Filter::kBicubic:  // Keys' cubic with a = -0.5.
      if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
      return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
    case Filter::kLanczos:
      return x < 3 ? sinc(x) * sinc(x / 3) : 0;
    default:
      return std::max(0.0, 1 - x);
  }
}

// Output pixel i is the sum over t < count of weight(i, t) * source[begin + starts[i] + t].
struct Taps {
  int begin = 0;  // The span of source pixels that is read.
  int end = 0;
  int count = 0;
  int stride = 0;  // `count` rounded up to whole pairs; the extra weight is zero.
  int shift = 0;   // `fixed` holds the weights times 2^shift.
  std::vector<int> starts;
  std::vector<double> weights;
  std::vector<int16_t> fixed;

  // Fills in `outputs` pixels, from `first` on, of a resize from `from` pixels to `to`.
  void compute(Filter filter, int from, int to, int first, int outputs) {
    starts.resize(outputs);
    if (from == to) {
      pick_nearest(Filter::kNearest, from, to, first);
    } else if (filter <= Filter::kTensorNearestExact) {
      pick_nearest(filter, from, to, first);
    } else if (filter == Filter::kBilinear) {
      // As a constant, the usual filter is inlined into the loop.
      weigh(std::integral_constant<Filter, Filter::kBilinear>(), from, to, first);
    } else {
      weigh(filter, from, to, first);
    }
    begin = starts.front();
    end = starts.back() + count;
    for (int& start : starts) start -= begin;
    quantise();
  }

  int outputs() const { return static_cast<int>(starts.size()); }

 private:
  // Each library's own arithmetic is kept, since a rounding error here picks another pixel.
  void pick_nearest(Filter filter, int from, int to, int first) {
    count = 1;
    stride = 2;
    weights.assign(starts.size() * stride, 0);
    const double step = static_cast<double>(from) / to;
    const float tensor_step = static_cast<float>(from) / static_cast<float>(to);
    double position = step / 2;
    for (int i = 0; i < first; ++i) position += step;
    for (int i = 0; i < outputs(); ++i, position += step) {
      const auto index = static_cast<float>(first + i);
      double source = position;
      if (filter == Filter::kTensorNearest) source = index * tensor_step;
      if (filter == Filter::kTensorNearestExact) source = (index + 0.5f) * tensor_step;
      starts[i] = std::min(static_cast<int>(source), from - 1);
      weights[static_cast<size_t>(i) * stride] = 1;
    }
  }

  template <class AnyFilter>
  void weigh(AnyFilter filter, int from, int to, int first) {
    const double step = static_cast<double>(from) / to;
    const double stretch = filter == Filter::kAliasedBilinear ? 1 : std::max(step, 1.0);
    const double radius = radius_of(filter) * stretch;
    const double inverse_stretch = 1 / stretch;
    count = std::min(from, static_cast<int>(std::ceil(2 * radius)));
    stride = (count + 1) / 2 * 2;
    weights.assign(starts.size() * stride, 0);
    for (int i = 0; i < outputs(); ++i) {
      const double centre = (first + i + 0.5) * step;
      // Every pixel has `count` taps, so at the edges they slide inwards, where the weight is zero.
      starts[i] = std::clamp(static_cast<int>(centre - radius + 0.5), 0, from - count);
      double* row = &weights[static_cast<size_t>(i) * stride];
      double total = 0;
      for (int t = 0; t < count; ++t) {
        row[t] = weight_at(filter, (starts[i] + t - centre + 0.5) * inverse_stretch);
        total += row[t];
      }
      const double scale = total == 0 ? 0 : 1 / total;
      for (int t = 0; t < count; ++t) row[t] *= scale;
    }
  }

  void quantise() {
    double largest = 0;
    for (const double weight : weights) largest = std::max(largest, weight);
    shift = 22;  // Leaves an int32 sum room for 8 bits of pixel and for overshoot.
    while (largest * (1 << shift) > 32766) --shift;
    const double one = 1 << shift;
    fixed.resize(weights.size());
    // Rounding the running total makes each row sum to exactly one, so flat areas stay flat.
    for (size_t row = 0; row < weights.size(); row += stride) {
      double total = 1;  // Starting at 1 keeps it positive, so that the cast rounds down.
      int previous = 1 << shift;
      for (int t = 0; t < stride; ++t) {
        total += weights[row + t];
        const int rounded = static_cast<int>(total * one + 0.5);
        fixed[row + t] = static_cast<int16_t>(rounded - previous);
        previous = rounded;
      }
    }
  }
};

}  // namespace fastload

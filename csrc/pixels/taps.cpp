#include "pixels/taps.h"

#include <algorithm>
#include <cmath>

#include "pixels/filters.h"

namespace fastload {
namespace {

template <class Real, Real (*kCurve)(Real)>
using ByLane = Antialiased<Real, in_each_lane<Real, kCurve>>;

// Calls `use` with the weights of an axis, as a type of their own, so that the curve is inlined.
template <class Real, class Use>
double with_torch_weights(const Axis& axis, Use use) {
  if (axis.filter == Filter::kAliasedBilinear) return use(Aliased<Real>(axis));
  if (axis.filter == Filter::kBicubic) return use(ByLane<Real, fused_cubic<Real>>(axis));
  return use(Antialiased<Real, triangle<Real>>(axis));
}

template <class Use>
double with_weights(const Axis& axis, Use use) {
  if (axis.filter == Filter::kBox) return use(ByLane<double, box>(axis));
  if (axis.filter == Filter::kHamming) return use(ByLane<double, hamming>(axis));
  if (axis.filter == Filter::kLanczos) return use(ByLane<double, lanczos>(axis));
  if (axis.arithmetic == Arithmetic::kTensorFloats) return with_torch_weights<float>(axis, use);
  if (axis.arithmetic == Arithmetic::kPillow && axis.filter == Filter::kBicubic) {
    return use(Antialiased<double, cubic>(axis));
  }
  return with_torch_weights<double>(axis, use);
}

// Torch keeps as many bits as let the largest weight fit an int16.
int torch_fraction_bits(double largest) {
  int bits = Taps::kFractionBits;
  while (bits > 1 && largest * (1 << bits) + 0.5 >= 32768) --bits;
  return bits;
}

}  // namespace

void Taps::compute(const Axis& axis, int first, int outputs) {
  spans.resize(outputs);
  if (axis.mirrored) first = axis.to - first - outputs;
  double largest = 1;
  if (axis.from == axis.to || is_nearest(axis.filter)) {
    pick_nearest(axis, first);
  } else {
    largest = with_weights(axis, [&](auto weights) { return weigh(axis, first, weights); });
  }
  if (axis.mirrored) {
    std::reverse(spans.begin(), spans.end());
    for (Span& span : spans) {
      std::reverse(&exact_[span.offset], &exact_[span.offset] + span.length);
      span.start = axis.from - span.start - span.length;
    }
  }
  if (axis.arithmetic == Arithmetic::kTensorFloats) {
    floats.assign(exact_.begin(), exact_.end());
  } else {
    quantise(axis.arithmetic == Arithmetic::kPillow ? kFractionBits : torch_fraction_bits(largest));
  }
  place(axis);
}

// Each library's own arithmetic is kept, since a rounding error here picks another pixel.
void Taps::pick_nearest(const Axis& axis, int first) {
  exact_.assign(spans.size(), 1);
  const double step = static_cast<double>(axis.from) / axis.to;
  const float tensor_step = static_cast<float>(axis.from) / static_cast<float>(axis.to);
  const Filter filter = axis.from == axis.to ? Filter::kNearest : axis.filter;
  double position = step / 2;
  for (int i = 0; i < first; ++i) position += step;
  for (size_t i = 0; i < spans.size(); ++i, position += step) {
    const int output = first + static_cast<int>(i);
    double source = position;
    if (filter == Filter::kTensorNearest) source = static_cast<float>(output) * tensor_step;
    if (filter == Filter::kTensorNearestExact) {
      source = axis.has_small_result ? static_cast<float>((output + 0.5) * tensor_step)
                                     : Aliased<float>(axis).position(output) + 0.5f;
    }
    spans[i] = {std::min(static_cast<int>(source), axis.from - 1), 1, i};
  }
}

// Returns the largest weight, where the precision depends on it.
template <class Weights>
double Taps::weigh(const Axis& axis, int first, Weights weights) {
  const size_t room = weights.most_taps();
  const int wanted = outputs();
  const bool needs_largest = axis.arithmetic == Arithmetic::kTensorBytes;
  const int low = needs_largest ? 0 : first, count = needs_largest ? axis.to : wanted;
  spans.resize(size_t{kOutputLanes} + count);
  exact_.resize((spans.size() + kOutputLanes) * room);
  run_vectorised([&] {
    for (int i = 0; i < count; i += kOutputLanes) {
      const Four<int> four = at_most(Four<int>{0, 1, 2, 3} + i, Four<int>{} + (count - 1));
      weights(four + low, &spans[i], &exact_[i * room]);
    }
  });
  exact_.resize(count * room);
  for (int i = 0; i < count; ++i) spans[i].offset = i * room;
  spans.erase(spans.begin(), spans.begin() + (first - low));
  spans.resize(wanted);
  return needs_largest ? *std::max_element(exact_.begin(), exact_.end()) : 0;
}

// Rounds to `bits`, scales to kFractionBits, and drops the zeros at the ends of each span.
void Taps::quantise(int bits) {
  const double one = 1 << bits;
  const int scale = 1 << (kFractionBits - bits);
  fixed.resize(exact_.size());
  run_vectorised([&] {
    std::transform(exact_.begin(), exact_.end(), fixed.begin(), [=](double weight) {
      return static_cast<int>(weight * one + std::copysign(0.5, weight)) * scale;
    });
  });
  for (Span& span : spans) {
    while (span.length > 1 && fixed[span.offset + span.length - 1] == 0) --span.length;
    for (; span.length > 1 && fixed[span.offset] == 0; --span.length) ++span.start, ++span.offset;
  }
}

void Taps::place(const Axis& axis) {
  int low = axis.from, high = 0;
  for (const Span& span : spans) {
    low = std::min(low, span.start);
    high = std::max(high, span.start + span.length);
  }
  for (Span& span : spans) span.start -= low;
  begin = low;
  end = high;
}

}  // namespace fastload

// The weights of a resize's output pixels, as Pillow and torch compute them. The types and the
// order of operations are theirs, down to the fused multiply-adds in torch's builds: a weight that
// lies half way between two fixed-point values is rounded by its last bit.
#pragma once

#include <algorithm>
#include <cmath>

#include "pixels/taps.h"
#include "pixels/vectors.h"

namespace fastload {

// Weights are made for four output pixels at a time, one in each lane.
constexpr int kOutputLanes = 4;
template <class Real>
struct Lanes {
  typedef Real Type __attribute__((vector_size(kOutputLanes * sizeof(Real))));
};
template <class Real>
using Four = typename Lanes<Real>::Type;

template <class Real, Real (*kCurve)(Real)>
Four<Real> in_each_lane(Four<Real> offsets) {
  return Four<Real>{kCurve(offsets[0]), kCurve(offsets[1]), kCurve(offsets[2]), kCurve(offsets[3])};
}

inline double radius_of(Filter filter) {
  if (filter == Filter::kBox) return 0.5;
  return filter == Filter::kLanczos ? 3 : filter == Filter::kBicubic ? 2 : 1;
}

inline double box(double offset) { return offset > -0.5 && offset <= 0.5 ? 1 : 0; }

template <class Real>
Four<Real> triangle(Four<Real> offset) {
  return at_least(1 - at_least(offset, -offset), Four<Real>{});
}

inline double sinc(double x) { return x == 0 ? 1 : std::sin(kPi * x) / (kPi * x); }

inline double hamming(double offset) {
  const double x = std::abs(offset);
  if (x == 0) return 1;
  return x < 1 ? sinc(x) * (double{0.54f} + double{0.46f} * std::cos(kPi * x)) : 0;
}

inline double lanczos(double x) { return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0; }

// Keys' cubic with a = -0.5.
inline Four<double> cubic(Four<double> offset) {
  const Four<double> x = at_least(offset, -offset);
  const Four<double> inner = (1.5 * x - 2.5) * x * x + 1,
                     outer = ((-0.5 * x + 2.5) * x - 4) * x + 2;
  return x < 1 ? inner : x < 2 ? outer : Four<double>{};
}

template <class Real>
Real fused_cubic(Real offset) {
  const Real x = std::abs(offset);
  const auto times_x_plus = [x](Real a, Real b) { return std::fma(a, x, b); };
  if (x < 1) return times_x_plus(times_x_plus(1.5, -2.5) * x, 1);
  return x < 2 ? times_x_plus(times_x_plus(times_x_plus(-0.5, 2.5), -4), 2) : 0;
}

// Averages under a curve, which is stretched when the image shrinks.
template <class Real, Four<Real> (*kCurve)(Four<Real>)>
class Antialiased {
 public:
  explicit Antialiased(const Axis& axis)
      : from_(axis.from),
        step_(static_cast<Real>(axis.from) / static_cast<Real>(axis.to)),
        radius_(static_cast<Real>(radius_of(axis.filter)) * std::max<Real>(step_, 1)),
        squeeze_(1 / std::max<Real>(step_, 1)),
        most_(static_cast<int>(std::min<double>(std::ceil(radius_) * 2.0 + 1, from_))) {}

  int most_taps() const { return most_; }

  // Fills in the start and length of four spans, and their weights, which lie most_taps() apart.
  // As much memory again after those is overwritten.
  void operator()(Four<int> outputs, Span* spans, double* weights) const {
    using Reals = Four<Real>;
    const size_t room = most_;
    const Reals centre = as<Reals>((as<Four<double>>(outputs) + 0.5) * double{step_});
    const auto pixel_at = [](Reals position, double last) {
      const Four<double> nearest = as<Four<double>>(position) + 0.5;
      return as<Four<int>>(at_most(at_least(nearest, Four<double>{}), Four<double>{} + last));
    };
    const Four<int> start = pixel_at(centre - radius_, from_ - 1);
    const Four<int> length =
        at_most(pixel_at(centre + radius_, from_) - start, Four<int>{} + most_);
    double* const waiting = weights + kOutputLanes * room;
    Reals total{};
    for (int t = 0; t < most_; ++t) {
      const Four<double> distance = as<Four<double>>(as<Reals>(start + t) - centre);
      const Reals curve = kCurve(as<Reals>((distance + 0.5) * double{squeeze_}));
      const Reals weight = as<Reals>(length - t) > 0 ? curve : Reals{};
      std::memcpy(waiting + size_t{kOutputLanes} * t, &weight, sizeof weight);
      total += weight;
    }
    total = total == 0 ? Reals{} + 1 : total;
    for (int t = 0; t < most_; ++t) {
      const Reals weight = load<Reals>(waiting + size_t{kOutputLanes} * t) / total;
      for (int i = 0; i < kOutputLanes; ++i) weights[i * room + t] = weight[i];
    }
    for (int i = 0; i < kOutputLanes; ++i) spans[i] = {start[i], length[i], 0};
  }

 private:
  int from_;
  Real step_, radius_, squeeze_;
  int most_;
};

// Torch's bilinear without antialiasing: the two nearest pixels, whatever the ratio.
template <class Real>
class Aliased {
 public:
  explicit Aliased(const Axis& axis)
      : last_(axis.from - 1), step_(static_cast<Real>(axis.from) / static_cast<Real>(axis.to)) {}

  int most_taps() const { return 2; }

  // In pixels from the centre of the first.
  Real position(int output) const {
    return std::max<Real>(0, std::fma(step_, static_cast<Real>(output) + Real{0.5}, Real{-0.5}));
  }

  void operator()(Four<int> outputs, Span* spans, double* weights) const {
    for (int i = 0; i < kOutputLanes; ++i, weights += 2) {
      const Real at = position(outputs[i]);
      // Torch rounds to a float here, even from a double.
      const int start = std::min(static_cast<int>(static_cast<float>(at)), last_);
      const Real past = std::clamp<Real>(at - static_cast<Real>(start), 0, 1);
      weights[0] = start == last_ ? 1 : 1 - past;
      weights[1] = start == last_ ? 0 : past;
      spans[i] = {start, start == last_ ? 1 : 2, 0};
    }
  }

 private:
  int last_;
  Real step_;
};

}  // namespace fastload

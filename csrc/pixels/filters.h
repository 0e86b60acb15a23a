// The weights of one output pixel of a resize, as Pillow and torch compute them. The types and the
// order of operations are theirs, down to the fused multiply-adds in torch's builds: a weight that
// lies half way between two fixed-point values is rounded by its last bit.
#pragma once

#include <algorithm>
#include <cmath>

#include "pixels/taps.h"

namespace fastload {

inline double radius_of(Filter filter) {
  if (filter == Filter::kBox) return 0.5;
  return filter == Filter::kLanczos ? 3 : filter == Filter::kBicubic ? 2 : 1;
}

inline double box(double offset) { return offset > -0.5 && offset <= 0.5 ? 1 : 0; }

template <class Real>
Real triangle(Real offset) {
  return std::max<Real>(0, 1 - std::abs(offset));
}

inline double sinc(double x) { return x == 0 ? 1 : std::sin(kPi * x) / (kPi * x); }

inline double hamming(double offset) {
  const double x = std::abs(offset);
  if (x == 0) return 1;
  return x < 1 ? sinc(x) * (double{0.54f} + double{0.46f} * std::cos(kPi * x)) : 0;
}

inline double lanczos(double x) { return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0; }

// Keys' cubic with a = -0.5.
inline double cubic(double offset) {
  const double x = std::abs(offset);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

template <class Real>
Real fused_cubic(Real offset) {
  const Real x = std::abs(offset);
  const auto times_x_plus = [x](Real a, Real b) { return std::fma(a, x, b); };
  if (x < 1) return times_x_plus(times_x_plus(1.5, -2.5) * x, 1);
  return x < 2 ? times_x_plus(times_x_plus(times_x_plus(-0.5, 2.5), -4), 2) : 0;
}

// The source pixels that one output pixel reads.
struct Reach {
  int start, length;
};

// Averages under a curve, which is stretched when the image shrinks.
template <class Real, Real (*kCurve)(Real)>
class Antialiased {
 public:
  explicit Antialiased(const Axis& axis)
      : from_(axis.from),
        step_(static_cast<Real>(axis.from) / static_cast<Real>(axis.to)),
        radius_(static_cast<Real>(radius_of(axis.filter)) * std::max<Real>(step_, 1)),
        squeeze_(1 / std::max<Real>(step_, 1)),
        most_(static_cast<int>(std::min<double>(std::ceil(radius_) * 2.0 + 1, from_))) {}

  int most_taps() const { return most_; }

  Reach operator()(int output, double* weights) const {
    const auto centre = static_cast<Real>((output + 0.5) * step_);
    const auto pixel_at = [](double position, int last) {
      return static_cast<int>(std::min<double>(std::max(position + 0.5, 0.0), last));
    };
    const int start = pixel_at(centre - radius_, from_ - 1);
    const int length = std::min(pixel_at(centre + radius_, from_) - start, most_);
    Real total = 0;
    for (int t = 0; t < length; ++t) {
      const Real distance = static_cast<Real>(start + t) - centre;
      const Real weight = kCurve(static_cast<Real>((distance + 0.5) * squeeze_));
      weights[t] = weight;
      total += weight;
    }
    if (total != 0 && total != 1) {
      for (int t = 0; t < length; ++t) weights[t] = static_cast<Real>(weights[t]) / total;
    }
    return {start, length};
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

  Reach operator()(int output, double* weights) const {
    const Real at = position(output);
    // Torch rounds to a float here, even from a double.
    const int start = std::min(static_cast<int>(static_cast<float>(at)), last_);
    const Real past = std::clamp<Real>(at - static_cast<Real>(start), 0, 1);
    weights[0] = start == last_ ? 1 : 1 - past;
    weights[1] = past;
    return {start, start == last_ ? 1 : 2};
  }

 private:
  int last_;
  Real step_;
};

}  // namespace fastload

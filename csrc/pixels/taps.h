// The taps of a resize along one axis: which source pixels make each output pixel, and with what
// weights.
#pragma once

#include <cstddef>
#include <cstdint>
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

inline bool is_nearest(Filter filter) { return filter <= Filter::kTensorNearestExact; }

// Whose weights. The filters are the same curves, but each library rounds them in its own way.
enum class Arithmetic { kPillow, kTensorBytes, kTensorFloats };

// One axis of a resize from `from` pixels to `to`.
struct Axis {
  Filter filter;
  Arithmetic arithmetic;
  int from, to;
  // The source is flipped before the resize, and the result flipped back. Rounding is not
  // symmetric, so the two flips do not quite cancel.
  bool mirrored;
  // Torch has other kernels for a result whose width and height add up to at most 128.
  bool has_small_result;
};

// An output pixel is the sum over t < length of weight[offset + t] * source[start + t].
struct Span {
  int start, length;
  size_t offset;
};

class Taps {
 public:
  // Pillow's precision. It leaves an int32 sum room for 8 bits of level and for overshoot.
  static constexpr int kFractionBits = 22;

  // Fills in `outputs` pixels, from `first` on.
  void compute(const Axis& axis, int first, int outputs);

  int outputs() const { return static_cast<int>(spans.size()); }

  int begin = 0;  // The source pixels that are read. Spans count from `begin`.
  int end = 0;
  std::vector<Span> spans;
  // Times 2^kFractionBits. Arithmetic::kTensorFloats fills `floats` instead.
  std::vector<int32_t> fixed;
  std::vector<float> floats;

 private:
  void pick_nearest(const Axis& axis, int first);
  template <class Weights>
  double weigh(const Axis& axis, int first, Weights weights);
  void quantise(int bits);
  void place(const Axis& axis);

  std::vector<double> exact_;
};

}  // namespace fastload

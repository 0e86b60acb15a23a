// The taps of a resize along one axis: which source pixels make each output pixel, and with what
// weights. They follow the rules that Pillow and torch share.
#pragma once

#include <cstdint>
#include <vector>

namespace fastload {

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
  void compute(Filter filter, int from, int to, int first, int outputs);

  int outputs() const { return static_cast<int>(starts.size()); }

 private:
  void pick_nearest(Filter filter, int from, int to, int first);
  template <class AnyFilter>
  void weigh(AnyFilter filter, int from, int to, int first);
  void quantise();
};

}  // namespace fastload

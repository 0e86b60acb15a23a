// The taps of resizes, in the form that the GPU reads. Crops come in only a few hundred widths and
// heights, so most are worked out once.
#pragma once

#include <algorithm>
#include <map>
#include <tuple>

#include "base/bits.h"
#include "gpu/device/steps.h"
#include "pixels/taps.h"

namespace fastload {

static_assert(device::kWeightBits == Taps::kFractionBits);

struct PackedTaps {
  int begin, end;  // The source pixels that are read.
  int outputs;
  std::vector<int32_t> words;  // As gpu/device/steps.h describes.
};

class TapsCache {
 public:
  // The result lasts until the next trim().
  const PackedTaps& get(const Axis& axis, int first, int outputs) {
    const Key key{axis.from,   axis.to,         first,         outputs,
                  axis.filter, axis.arithmetic, axis.mirrored, axis.has_small_result};
    if (const auto found = cache_.find(key); found != cache_.end()) return found->second;
    taps_.compute(axis, first, outputs);
    const PackedTaps& packed = cache_[key] = pack(axis.arithmetic == Arithmetic::kTensorFloats);
    words_ += packed.words.size() + kWordsForKey;
    return packed;
  }

  void trim() {
    if (words_ < kMaxWords) return;
    cache_.clear();
    words_ = 0;
  }

 private:
  using Key = std::tuple<int, int, int, int, Filter, Arithmetic, bool, bool>;
  static constexpr size_t kMaxWords = 2 << 20, kWordsForKey = 32;

  // Every output gets the same number of weights, the extra ones 0 and still inside the source.
  PackedTaps pack(bool is_float) const {
    const size_t outputs = taps_.spans.size();
    int count = 0;
    for (const Span& span : taps_.spans) count = std::max(count, span.length);
    std::vector<int32_t> words(1 + outputs * (1 + count));
    words[0] = count;
    for (size_t i = 0; i < outputs; ++i) {
      const Span span = taps_.spans[i];
      const int start = words[1 + i] = std::min(span.start, taps_.end - taps_.begin - count);
      for (int t = 0; t < span.length; ++t) {
        words[1 + outputs * (1 + span.start - start + t) + i] =
            is_float ? bit_cast<int32_t>(taps_.floats[span.offset + t])
                     : taps_.fixed[span.offset + t];
      }
    }
    return {taps_.begin, taps_.end, taps_.outputs(), std::move(words)};
  }

  Taps taps_;
  std::map<Key, PackedTaps> cache_;
  size_t words_ = 0;
};

}  // namespace fastload

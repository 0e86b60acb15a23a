// The weighted sum of a few lines of bytes, with Pillow's 22-bit weights, 32 bytes at a time.
//
// No instruction multiplies by so wide a weight, so each is split into high * 2^16 + low. Bytes
// times `high` add up in 16 bits, and bytes times `low` in 32, two taps to an instruction. The low
// half of the second sum cannot change the rounded level, and is dropped.
#pragma once

#include "base/image.h"
#include "pixels/taps.h"
#include "platform/simd.h"

#ifdef FASTLOAD_X86

namespace fastload {

// The weights of two neighbouring taps, each part filling a 32-bit lane.
struct WeightPair {
  WeightPair(int32_t first, int32_t second)
      : low{static_cast<int16_t>(first), static_cast<int16_t>(second)},
        high{high_of(first), high_of(second), high_of(first), high_of(second)} {}

  static int8_t high_of(int32_t weight) { return static_cast<int8_t>((weight + 0x8000) >> 16); }

  int16_t low[2];
  int8_t high[4];
};

// The sum that makes one output line.
class WeightedSum {
 public:
  static int pairs_in(Span span) { return (span.length + 1) / 2; }

  // Source lines are `stride` bytes apart. It writes pairs_in(span) weights to `pairs`.
  WeightedSum(Span span, const int32_t* weights, std::ptrdiff_t stride, WeightPair* pairs)
      : pairs_(pairs),
        first_(span.start * stride),
        step_(span.length > 1 ? stride : 0),
        last_(step_ * (span.length - 2)),
        count_(pairs_in(span)) {
    for (int t = 0; t + 2 < span.length; t += 2) *pairs++ = {weights[t], weights[t + 1]};
    // An odd tap is paired with the line before it, since there may be none after it.
    *pairs = {span.length % 2 ? 0 : weights[span.length - 2], weights[span.length - 1]};
    is_blend_ = count_ == 1 && pairs->low[0] == -pairs->low[1];
  }

  // Calls `use(sum)`, where `sum(in)` gives the 32 levels for the bytes at `in` of line 0.
  template <class Use>
  FASTLOAD_AVX2 void with_kernel(Use use) const {
    if (is_blend_) return use(Blend{first_, step_, spread(pairs_[0])});
    if (count_ == 2) return use(few_pairs<2>());
    if (count_ == 3) return use(few_pairs<3>());
    if (count_ == 4) return use(few_pairs<4>());
    use(AnyPairs{*this});
  }

 private:
  struct Weights {
    __m256i low, high;
  };

  FASTLOAD_AVX2 static Weights spread(const WeightPair& pair) {
    return {_mm256_set1_epi32(load<int32_t>(pair.low)),
            _mm256_set1_epi32(load<int32_t>(pair.high))};
  }

  // Two lines' bytes in turn.
  struct Interleaved {
    FASTLOAD_AVX2 Interleaved(const uint8_t* in, std::ptrdiff_t step) {
      const __m256i a = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in));
      const __m256i b = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in + step));
      halves[0] = _mm256_unpacklo_epi8(a, b);
      halves[1] = _mm256_unpackhi_epi8(a, b);
    }

    __m256i halves[2];
  };

  // From 64ths of a level.
  FASTLOAD_AVX2 static __m256i to_levels(__m256i first, __m256i second) {
    const __m256i scale = _mm256_set1_epi16(1 << (15 - (Taps::kFractionBits - 16)));
    return _mm256_packus_epi16(_mm256_mulhrs_epi16(first, scale),
                               _mm256_mulhrs_epi16(second, scale));
  }

  struct Totals {
    FASTLOAD_AVX2 void add(const Interleaved& bytes, const Weights& weights) {
      const __m256i evens = _mm256_broadcastsi128_si256(
          _mm_setr_epi8(0, -1, 1, -1, 4, -1, 5, -1, 8, -1, 9, -1, 12, -1, 13, -1));
      const __m256i odds = _mm256_broadcastsi128_si256(
          _mm_setr_epi8(2, -1, 3, -1, 6, -1, 7, -1, 10, -1, 11, -1, 14, -1, 15, -1));
      for (int i = 0; i < 2; ++i) {
        const __m256i half = bytes.halves[i];
        high[i] = _mm256_add_epi16(high[i], _mm256_maddubs_epi16(half, weights.high));
        even[i] = _mm256_add_epi32(
            even[i], _mm256_madd_epi16(_mm256_shuffle_epi8(half, evens), weights.low));
        odd[i] = _mm256_add_epi32(odd[i],
                                  _mm256_madd_epi16(_mm256_shuffle_epi8(half, odds), weights.low));
      }
    }

    FASTLOAD_AVX2 __m256i joined(int i) const {
      return _mm256_add_epi16(high[i],
                              _mm256_blend_epi16(_mm256_srli_epi32(even[i], 16), odd[i], 0xaa));
    }

    FASTLOAD_AVX2 __m256i levels() const { return to_levels(joined(0), joined(1)); }

    __m256i high[2]{}, even[2]{}, odd[2]{};
  };

  // Where two weights add up to one, their low parts cancel, and multiply a single difference.
  struct Blend {
    FASTLOAD_AVX2 __m256i operator()(const uint8_t* in) const {
      const Interleaved bytes(in + first, step);
      return to_levels(sum(bytes.halves[0]), sum(bytes.halves[1]));
    }

    FASTLOAD_AVX2 __m256i sum(__m256i half) const {
      const __m256i rise = _mm256_maddubs_epi16(half, _mm256_set1_epi16(0x01ff));  // -1 and 1.
      const __m256i second_low = _mm256_shuffle_epi8(weights.low, _mm256_set1_epi16(0x0302));
      return _mm256_add_epi16(_mm256_maddubs_epi16(half, weights.high),
                              _mm256_mulhi_epi16(rise, second_low));
    }

    std::ptrdiff_t first, step;
    Weights weights;
  };

  template <int kPairs>
  struct FewPairs {
    FASTLOAD_AVX2 __m256i operator()(const uint8_t* in) const {
      Totals totals;
      for (int i = 0; i < kPairs; ++i) {
        totals.add({in + first + (i + 1 < kPairs ? 2 * i * step : last), step}, weights[i]);
      }
      return totals.levels();
    }

    std::ptrdiff_t first, step, last;
    Weights weights[kPairs];
  };

  template <int kPairs>
  FASTLOAD_AVX2 FewPairs<kPairs> few_pairs() const {
    FewPairs<kPairs> kernel{first_, step_, last_, {}};
    for (int i = 0; i < kPairs; ++i) kernel.weights[i] = spread(pairs_[i]);
    return kernel;
  }

  struct AnyPairs {
    FASTLOAD_AVX2 __m256i operator()(const uint8_t* in) const {
      in += sum.first_;
      Totals totals;
      const WeightPair* const last = sum.pairs_ + sum.count_ - 1;
      totals.add({in + sum.last_, sum.step_}, spread(*last));
      for (const WeightPair* pair = sum.pairs_; pair != last; ++pair, in += 2 * sum.step_) {
        totals.add({in, sum.step_}, spread(*pair));
      }
      return totals.levels();
    }

    const WeightedSum& sum;
  };

  const WeightPair* pairs_;
  // In bytes: to the first tap, from one tap to the next, and from the first to the last pair.
  std::ptrdiff_t first_, step_, last_;
  int count_;
  bool is_blend_;
};

}  // namespace fastload

#endif

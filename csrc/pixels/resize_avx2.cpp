// The two passes of a resize in AVX2. Both set two neighbouring taps side by side as 16-bit
// numbers, so that one vpmaddwd multiplies and adds the pair for eight channels. A weight is too
// wide for that, so its high and low bits are summed apart and joined at the end.
#include "pixels/resize.h"
#include "platform/simd.h"

#ifdef FASTLOAD_X86

#include <algorithm>

namespace fastload {
namespace {

constexpr int kLowBits = 11;

// A pair of weights for each 32-bit lane.
struct Weights {
  __m256i high, low;
};

// Splits pairs of 32-bit weights, and repeats each pair over its half of the vector.
FASTLOAD_AVX2 inline Weights split(const int32_t* lower_pair, const int32_t* upper_pair) {
  const __m256i pairs = _mm256_blend_epi32(_mm256_set1_epi64x(load<int64_t>(lower_pair)),
                                           _mm256_set1_epi64x(load<int64_t>(upper_pair)), 0xf0);
  const __m256i high = _mm256_srai_epi32(pairs, kLowBits);
  const __m256i low = _mm256_and_si256(pairs, _mm256_set1_epi32((1 << kLowBits) - 1));
  return {_mm256_packs_epi32(high, high), _mm256_packs_epi32(low, low)};
}

struct Sum {
  FASTLOAD_AVX2 void add(__m256i levels, const Weights& weights) {
    high = _mm256_add_epi32(high, _mm256_madd_epi16(levels, weights.high));
    low = _mm256_add_epi32(low, _mm256_madd_epi16(levels, weights.low));
  }

  // In halves of a level, rounded down.
  FASTLOAD_AVX2 __m256i halves() const {
    const __m256i total = _mm256_add_epi32(_mm256_slli_epi32(high, kLowBits), low);
    return _mm256_srai_epi32(total, Taps::kFractionBits - 1);
  }

  __m256i high{}, low{};
};

// Rounds to whole levels, and clamps them.
FASTLOAD_AVX2 inline __m256i narrow(const __m256i (&halves)[4]) {
  const __m256i half = _mm256_set1_epi16(1 << 14);
  return _mm256_packus_epi16(_mm256_mulhrs_epi16(_mm256_packs_epi32(halves[0], halves[1]), half),
                             _mm256_mulhrs_epi16(_mm256_packs_epi32(halves[2], halves[3]), half));
}

// Makes eight pixels of every row. Pixels i and i + 4 share a vector, which is the order that
// packing undoes. kPairs is 0 where the count is known only at run time.
template <int kPairs>
FASTLOAD_AVX2 void across_rows(View source, View target, int any_pairs, const Weights* weights,
                               const int* offsets) {
  const int pairs = kPairs ? kPairs : any_pairs;
  const __m256i first_pair = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1));
  const __m256i second_pair = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(8, -1, 12, -1, 9, -1, 13, -1, 10, -1, 14, -1, 11, -1, 15, -1));
  // A band of rows at a time, so that the weights of eight columns are fetched once for all.
  constexpr int kBand = 8;
  for (int top = 0; top < target.height; top += kBand) {
    const int rows = std::min(kBand, target.height - top);
    for (int x = 0; x < target.width; x += 8) {
      const uint8_t* in = source.row(top);
      uint8_t* out = target.row(top) + std::ptrdiff_t{x} * kPixelBytes;
      std::ptrdiff_t at[8];
      std::copy_n(offsets + x, 8, at);
      for (int y = 0; y < rows; ++y, in += source.stride, out += target.stride) {
        const Weights* weight = weights + std::ptrdiff_t{x} / 2 * pairs;
        __m256i halves[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          const auto* low = reinterpret_cast<const __m128i*>(in + at[i]);
          const auto* high = reinterpret_cast<const __m128i*>(in + at[i + 4]);
          Sum sum;
          for (int pair = 0; pair < pairs; pair += 2) {
            const __m256i pixels = _mm256_loadu2_m128i(high++, low++);
            sum.add(_mm256_shuffle_epi8(pixels, first_pair), *weight++);
            if (pair + 1 == pairs) break;
            sum.add(_mm256_shuffle_epi8(pixels, second_pair), *weight++);
          }
          halves[i] = sum.halves();
        }
        _mm256_store_si256(reinterpret_cast<__m256i*>(out), narrow(halves));
      }
    }
  }
}

template <int kPairs>
FASTLOAD_AVX2 void down_rows(View source, View target, const Taps& taps, Weights* weights) {
  const int pairs = kPairs ? kPairs : taps.stride / 2;
  const int last_tap = taps.count - 1;
  const __m256i zero = _mm256_setzero_si256();
  for (int y = 0; y < target.height; ++y) {
    const uint8_t* top = source.row(taps.starts[y]);
    const int32_t* fixed = &taps.fixed[static_cast<size_t>(y) * taps.stride];
    for (int pair = 0; pair < pairs; ++pair, fixed += 2) weights[pair] = split(fixed, fixed);
    uint8_t* out = target.row(y);
    for (int x = 0; x < target.width * kPixelBytes; x += 32) {
      Sum sums[4];
      for (int pair = 0; pair < pairs; ++pair) {
        // An odd count ends on a zero weight, for which the last row is read again.
        const uint8_t* upper = top + 2 * pair * source.stride + x;
        const uint8_t* lower = top + std::min(2 * pair + 1, last_tap) * source.stride + x;
        const __m256i a = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(upper));
        const __m256i b = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(lower));
        const __m256i low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
        sums[0].add(_mm256_unpacklo_epi8(low, zero), weights[pair]);
        sums[1].add(_mm256_unpackhi_epi8(low, zero), weights[pair]);
        sums[2].add(_mm256_unpacklo_epi8(high, zero), weights[pair]);
        sums[3].add(_mm256_unpackhi_epi8(high, zero), weights[pair]);
      }
      _mm256_store_si256(
          reinterpret_cast<__m256i*>(out + x),
          narrow({sums[0].halves(), sums[1].halves(), sums[2].halves(), sums[3].halves()}));
    }
  }
}

// Lays the weights out in the order that across_rows reads them.
FASTLOAD_AVX2 void spread_weights(const Taps& taps, int columns, Weights* weights, int* offsets) {
  const int last = taps.outputs() - 1, stride = taps.stride;
  for (int x = 0; x < columns; ++x) {
    offsets[x] = taps.starts[std::min(x, last)] * kPixelBytes;
    if (x % 8 >= 4) continue;
    const int32_t* lower = &taps.fixed[static_cast<size_t>(std::min(x, last)) * stride];
    const int32_t* upper = &taps.fixed[static_cast<size_t>(std::min(x + 4, last)) * stride];
    for (int t = 0; t < stride; t += 2) *weights++ = split(lower + t, upper + t);
  }
}

}  // namespace

void resize_across_avx2(View source, View target, const Taps& taps, Buffer& scratch) {
  const int columns = (target.width + 7) / 8 * 8;
  const int pairs = taps.stride / 2;
  const size_t weight_bytes = static_cast<size_t>(columns) / 2 * pairs * sizeof(Weights);
  uint8_t* memory = scratch.reserve(weight_bytes + columns * sizeof(int));
  auto* weights = reinterpret_cast<Weights*>(memory);
  auto* offsets = reinterpret_cast<int*>(memory + weight_bytes);
  spread_weights(taps, columns, weights, offsets);
  constexpr decltype(&across_rows<0>) kernels[] = {across_rows<0>, across_rows<1>, across_rows<2>,
                                                   across_rows<3>, across_rows<4>};
  kernels[pairs <= 4 ? pairs : 0](source, target, pairs, weights, offsets);
}

void resize_down_avx2(View source, View target, const Taps& taps, Buffer& scratch) {
  const int pairs = taps.stride / 2;
  auto* weights = reinterpret_cast<Weights*>(scratch.reserve(pairs * sizeof(Weights)));
  constexpr decltype(&down_rows<0>) kernels[] = {down_rows<0>, down_rows<1>, down_rows<2>,
                                                 down_rows<3>};
  kernels[pairs <= 3 ? pairs : 0](source, target, taps, weights);
}

}  // namespace fastload

#endif

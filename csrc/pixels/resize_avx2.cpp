// The two passes of a resize in AVX2. Both set two neighbouring taps side by side as 16-bit
// numbers, so that one vpmaddwd multiplies and adds the pair for eight channels.
#include "pixels/resize.h"
#include "platform/simd.h"

#ifdef FASTLOAD_X86

#include <algorithm>

namespace fastload {
namespace {

int32_t weight_pair(const Taps& taps, int output, int pair) {
  return load<int32_t>(&taps.fixed[static_cast<size_t>(output) * taps.stride + 2 * pair]);
}

FASTLOAD_AVX2 inline __m256i narrow(const __m256i (&sums)[4], __m256i shift) {
  const __m256i low =
      _mm256_packs_epi32(_mm256_srav_epi32(sums[0], shift), _mm256_srav_epi32(sums[1], shift));
  const __m256i high =
      _mm256_packs_epi32(_mm256_srav_epi32(sums[2], shift), _mm256_srav_epi32(sums[3], shift));
  return _mm256_packus_epi16(low, high);
}

// Makes eight pixels of every row. Pixels i and i + 4 share a vector, which is the order that
// packing undoes. kPairs is 0 where the count is known only at run time.
template <int kPairs>
FASTLOAD_AVX2 void across_rows(View source, View target, const Taps& taps, const __m256i* weights,
                               const int* offsets) {
  const int pairs = kPairs ? kPairs : taps.stride / 2;
  const __m256i first_pair = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1));
  const __m256i second_pair = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(8, -1, 12, -1, 9, -1, 13, -1, 10, -1, 14, -1, 11, -1, 15, -1));
  const __m256i half = _mm256_set1_epi32(1 << (taps.shift - 1));
  const __m256i shift = _mm256_set1_epi32(taps.shift);
  for (int y = 0; y < target.height; ++y) {
    const uint8_t* in = source.row(y);
    auto* out = reinterpret_cast<__m256i*>(target.row(y));
    const __m256i* weight = weights;
    for (int x = 0; x < target.width; x += 8) {
      __m256i sums[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const auto* low = reinterpret_cast<const __m128i*>(in + offsets[x + i]);
        const auto* high = reinterpret_cast<const __m128i*>(in + offsets[x + i + 4]);
        sums[i] = half;
        for (int pair = 0; pair < pairs; pair += 2) {
          const __m256i pixels = _mm256_loadu2_m128i(high++, low++);
          sums[i] = _mm256_add_epi32(
              sums[i], _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, first_pair), *weight++));
          if (pair + 1 == pairs) break;
          sums[i] = _mm256_add_epi32(
              sums[i], _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, second_pair), *weight++));
        }
      }
      _mm256_store_si256(out++, narrow(sums, shift));
    }
  }
}

template <int kPairs>
FASTLOAD_AVX2 void down_rows(View source, View target, const Taps& taps) {
  const int pairs = kPairs ? kPairs : taps.stride / 2;
  const int last_tap = taps.count - 1;
  const __m256i zero = _mm256_setzero_si256();
  const __m256i half = _mm256_set1_epi32(1 << (taps.shift - 1));
  const __m256i shift = _mm256_set1_epi32(taps.shift);
  for (int y = 0; y < target.height; ++y) {
    const uint8_t* top = source.row(taps.starts[y]);
    const int16_t* weights = &taps.fixed[static_cast<size_t>(y) * taps.stride];
    uint8_t* out = target.row(y);
    for (int x = 0; x < target.width * kPixelBytes; x += 32) {
      __m256i sums[4] = {half, half, half, half};
      for (int pair = 0; pair < pairs; ++pair) {
        // An odd count ends on a zero weight, for which the last row is read again.
        const uint8_t* upper = top + 2 * pair * source.stride + x;
        const uint8_t* lower = top + std::min(2 * pair + 1, last_tap) * source.stride + x;
        const __m256i a = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(upper));
        const __m256i b = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(lower));
        const __m256i weight = _mm256_broadcastd_epi32(_mm_loadu_si32(weights + 2 * pair));
        const __m256i low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
        const __m256i widened[4] = {
            _mm256_unpacklo_epi8(low, zero), _mm256_unpackhi_epi8(low, zero),
            _mm256_unpacklo_epi8(high, zero), _mm256_unpackhi_epi8(high, zero)};
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          sums[i] = _mm256_add_epi32(sums[i], _mm256_madd_epi16(widened[i], weight));
        }
      }
      _mm256_store_si256(reinterpret_cast<__m256i*>(out + x), narrow(sums, shift));
    }
  }
}

// Lays the weights out in the order that across_rows reads them.
FASTLOAD_AVX2 void spread_weights(const Taps& taps, int columns, __m256i* weights, int* offsets) {
  const int last = taps.outputs() - 1;
  for (int x = 0; x < columns; ++x) {
    offsets[x] = taps.starts[std::min(x, last)] * kPixelBytes;
    if (x % 8 >= 4) continue;
    for (int pair = 0; pair < taps.stride / 2; ++pair) {
      *weights++ = _mm256_set_m128i(_mm_set1_epi32(weight_pair(taps, std::min(x + 4, last), pair)),
                                    _mm_set1_epi32(weight_pair(taps, std::min(x, last), pair)));
    }
  }
}

}  // namespace

void resize_across_avx2(View source, View target, const Taps& taps, Buffer& scratch) {
  const int columns = (target.width + 7) / 8 * 8;
  const int pairs = taps.stride / 2;
  const size_t weight_bytes = static_cast<size_t>(columns) / 2 * pairs * sizeof(__m256i);
  uint8_t* memory = scratch.reserve(weight_bytes + columns * sizeof(int));
  auto* weights = reinterpret_cast<__m256i*>(memory);
  auto* offsets = reinterpret_cast<int*>(memory + weight_bytes);
  spread_weights(taps, columns, weights, offsets);
  constexpr decltype(&across_rows<0>) kernels[] = {across_rows<0>, across_rows<1>, across_rows<2>,
                                                   across_rows<3>, across_rows<4>};
  kernels[pairs <= 4 ? pairs : 0](source, target, taps, weights, offsets);
}

void resize_down_avx2(View source, View target, const Taps& taps) {
  const int pairs = taps.stride / 2;
  constexpr decltype(&down_rows<0>) kernels[] = {down_rows<0>, down_rows<1>, down_rows<2>,
                                                 down_rows<3>};
  kernels[pairs <= 3 ? pairs : 0](source, target, taps);
}

}  // namespace fastload

#endif

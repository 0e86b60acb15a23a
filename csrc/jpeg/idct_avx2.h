// The inverse DCT of one block, with the very results of libjpeg's accurate integer method.
//
// That method rounds only at the end of each pass, so a pass is a product with a fixed matrix of
// integers, however it is factored. Here two inputs at a time are multiplied and added.
#pragma once

#include "jpeg/header.h"
#include "jpeg/vectors_avx2.h"

#ifdef FASTLOAD_X86

namespace fastload::avx2 {

// Where the IDCT wants each coefficient of the zigzag order. Rows are interleaved in pairs, 0 with
// 4, 2 with 6, 1 with 3 and 5 with 7, and columns are in that order too, ready for the second pass.
constexpr std::array<uint8_t, kBlockSize> make_idct_order() {
  constexpr int kRank[] = {0, 4, 2, 5, 1, 6, 3, 7};
  std::array<uint8_t, kBlockSize> places = zigzag_order();
  for (uint8_t& place : places) {
    const int row = kRank[place / 8], column = kRank[place % 8];
    place = static_cast<uint8_t>(row / 2 * 16 + column * 2 + row % 2);
  }
  return places;
}

inline constexpr auto kIdctOrder = make_idct_order();

// Eight transforms of eight points. `in` holds the four pairs of inputs.
template <int kShift>
FASTLOAD_AVX2_INLINE void idct_pass(const __m256i (&in)[4], int offset, __m256i (&out)[8]) {
  const __m256i bias = all_32((offset << kShift) + (1 << (kShift - 1)));
  const __m256i sum = _mm256_add_epi32(weigh(in[0], 8192, 8192), bias);
  const __m256i difference = _mm256_add_epi32(weigh(in[0], 8192, -8192), bias);
  const __m256i outer = weigh(in[1], 10703, 4433), inner = weigh(in[1], 4433, -10704);
  const __m256i even[] = {_mm256_add_epi32(sum, outer), _mm256_add_epi32(difference, inner),
                          _mm256_sub_epi32(difference, inner), _mm256_sub_epi32(sum, outer)};
  constexpr int kOdd[4][4] = {{11363, 9633, 6437, 2260},
                              {9633, -2259, -11362, -6436},
                              {6437, -11362, 2261, 9633},
                              {2260, -6436, 9633, -11363}};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const __m256i odd = _mm256_add_epi32(weigh(in[2], kOdd[i][0], kOdd[i][1]),
                                         weigh(in[3], kOdd[i][2], kOdd[i][3]));
    out[i] = _mm256_srai_epi32(_mm256_add_epi32(even[i], odd), kShift);
    out[7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even[i], odd), kShift);
  }
}

// Real images give results of up to about 4096 in the first pass. Below twice that, none of
// libjpeg-turbo's 16-bit sums can overflow; above, its pixels may differ from ours.
FASTLOAD_AVX2_INLINE bool may_overflow(__m256i magnitudes) {
  return !_mm256_testz_si256(magnitudes, all_16(~8191));
}

FASTLOAD_AVX2_INLINE void store_two_rows(__m128i rows, uint8_t* out, std::ptrdiff_t stride) {
  _mm_storel_epi64(reinterpret_cast<__m128i*>(out), rows);
  _mm_storeh_pi(reinterpret_cast<__m64*>(out + stride), _mm_castsi128_ps(rows));
}

// Leaves `block` zeroed for its next use. `magnitudes` gathers bits for may_overflow().
FASTLOAD_AVX2_INLINE void inverse_dct(int16_t* block, const int16_t* quantisers, uint8_t* out,
                                      std::ptrdiff_t stride, __m256i& magnitudes) {
  __m256i pairs[4], lines[8];
  for (int i = 0; i < 4; ++i) {
    pairs[i] = _mm256_mullo_epi16(load_256(block + 16 * i), load_256(quantisers + 16 * i));
    store_256(block + 16 * i, _mm256_setzero_si256());
  }
  idct_pass<11>(pairs, 0, lines);

  __m256i rows[4];
  for (int i = 0; i < 4; ++i) {
    rows[i] = _mm256_packs_epi32(lines[2 * i], lines[2 * i + 1]);
    magnitudes |= _mm256_abs_epi16(rows[i]);
  }
  const __m256i top[] = {evens(rows[0], rows[1]), odds(rows[0], rows[1])};
  const __m256i bottom[] = {evens(rows[2], rows[3]), odds(rows[2], rows[3])};
  for (int i = 0; i < 2; ++i) {
    pairs[i] = low_halves(top[i], bottom[i]);
    pairs[2 + i] = high_halves(top[i], bottom[i]);
  }
  idct_pass<18>(pairs, 128, lines);

  static constexpr uint8_t kTranspose[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  __m256i sides[2];
  for (int i = 0; i < 2; ++i) {
    const __m256i* columns = lines + 4 * i;
    const __m256i levels = _mm256_packus_epi16(_mm256_packs_epi32(columns[0], columns[1]),
                                               _mm256_packs_epi32(columns[2], columns[3]));
    sides[i] = _mm256_shuffle_epi8(levels, byte_table(kTranspose));
  }
  const __m256i first = _mm256_unpacklo_epi32(sides[0], sides[1]);
  const __m256i second = _mm256_unpackhi_epi32(sides[0], sides[1]);
  store_two_rows(_mm256_castsi256_si128(first), out, stride);
  store_two_rows(_mm256_castsi256_si128(second), out + 2 * stride, stride);
  store_two_rows(_mm256_extracti128_si256(first, 1), out + 4 * stride, stride);
  store_two_rows(_mm256_extracti128_si256(second, 1), out + 6 * stride, stride);
}

}  // namespace fastload::avx2

#endif

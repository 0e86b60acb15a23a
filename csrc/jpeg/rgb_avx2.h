// Rows of Y, Cb and Cr to RGBX, with libjpeg's chroma interpolation and rounding. Each function
// reads and writes whole vectors, and so goes up to 31 pixels past `width`.
#pragma once

#include "jpeg/vectors_avx2.h"

#ifdef FASTLOAD_X86

namespace fastload::avx2 {

// Sixteen pixels' channels, in 16 bits each.
struct Channels {
  __m256i red, green, blue;
};

// The factors are JFIF's, in 15 fractional bits. They round as libjpeg's 16 do, for every input.
FASTLOAD_AVX2_INLINE Channels to_rgb(__m256i y, __m256i cb, __m256i cr) {
  cb = _mm256_sub_epi16(cb, all_16(128));
  cr = _mm256_sub_epi16(cr, all_16(128));
  __m256i green[] = {_mm256_unpacklo_epi16(cb, cr), _mm256_unpackhi_epi16(cb, cr)};
  for (__m256i& half : green) {
    half = _mm256_srai_epi32(_mm256_add_epi32(weigh(half, -11277, -23401), all_32(1 << 14)), 15);
  }
  return {_mm256_add_epi16(_mm256_add_epi16(y, cr), _mm256_mulhrs_epi16(cr, all_16(13173))),
          _mm256_add_epi16(y, _mm256_packs_epi32(green[0], green[1])),
          _mm256_add_epi16(_mm256_add_epi16(y, cb), _mm256_mulhrs_epi16(cb, all_16(25297)))};
}

// Writes 32 pixels, given as the even and the odd ones.
FASTLOAD_AVX2_INLINE void store_pixels(Channels even, Channels odd, uint8_t* out) {
  static constexpr uint8_t kMerge[] = {0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15};
  const __m256i merge = byte_table(kMerge), opaque = all_16(-1);
  const __m256i red = _mm256_shuffle_epi8(_mm256_packus_epi16(even.red, odd.red), merge);
  const __m256i green = _mm256_shuffle_epi8(_mm256_packus_epi16(even.green, odd.green), merge);
  const __m256i blue = _mm256_shuffle_epi8(_mm256_packus_epi16(even.blue, odd.blue), merge);
  const __m256i front[] = {_mm256_unpacklo_epi8(red, green), _mm256_unpackhi_epi8(red, green)};
  const __m256i back[] = {_mm256_unpacklo_epi8(blue, opaque), _mm256_unpackhi_epi8(blue, opaque)};
  for (int i = 0; i < 2; ++i) {
    const __m256i first = _mm256_unpacklo_epi16(front[i], back[i]);
    const __m256i second = _mm256_unpackhi_epi16(front[i], back[i]);
    store_256(out + 32 * i, low_halves(first, second));
    store_256(out + 32 * i + 64, high_halves(first, second));
  }
}

FASTLOAD_AVX2_INLINE __m256i even_bytes(const uint8_t* row) { return load_256(row) & all_16(255); }

FASTLOAD_AVX2_INLINE __m256i odd_bytes(const uint8_t* row) {
  return _mm256_srli_epi16(load_256(row), 8);
}

FASTLOAD_AVX2 inline void grey_row_to_rgb(const uint8_t* y, int width, uint8_t* out) {
  for (int x = 0; x < width; x += 32) {
    const __m256i even = even_bytes(y + x), odd = odd_bytes(y + x);
    store_pixels({even, even, even}, {odd, odd, odd}, out + x * kPixelBytes);
  }
}

FASTLOAD_AVX2 inline void row_to_rgb(const uint8_t* y, const uint8_t* cb, const uint8_t* cr,
                                     int width, uint8_t* out) {
  for (int x = 0; x < width; x += 32) {
    store_pixels(to_rgb(even_bytes(y + x), even_bytes(cb + x), even_bytes(cr + x)),
                 to_rgb(odd_bytes(y + x), odd_bytes(cb + x), odd_bytes(cr + x)),
                 out + x * kPixelBytes);
  }
}

// Chroma is interpolated 3 to 1 between the two nearest rows, and then between columns. In 4:2:2,
// the farther row is the nearer one again.
FASTLOAD_AVX2 inline void blend_chroma_rows(const uint8_t* nearer, const uint8_t* farther,
                                            int width, int16_t* out) {
  for (int x = 0; x < width; x += 16) {
    const __m256i own = _mm256_mullo_epi16(_mm256_cvtepu8_epi16(load_128(nearer + x)), all_16(3));
    store_256(out + x, _mm256_add_epi16(own, _mm256_cvtepu8_epi16(load_128(farther + x))));
  }
}

// For the pixels on the `side` (-1 or 1) of each sample.
FASTLOAD_AVX2_INLINE __m256i interpolate(const int16_t* chroma, int side, __m256i bias) {
  const __m256i own = _mm256_mullo_epi16(load_256(chroma), all_16(3));
  return _mm256_srli_epi16(_mm256_add_epi16(_mm256_add_epi16(own, bias), load_256(chroma + side)),
                           4);
}

// `cb` and `cr` are blended rows, with a sample before their first and after their last.
FASTLOAD_AVX2 inline void subsampled_row_to_rgb(const uint8_t* y, const int16_t* cb,
                                                const int16_t* cr, bool is_420, int width,
                                                uint8_t* out) {
  // libjpeg rounds even and odd pixels differently, so that the errors cancel.
  const __m256i even = all_16(is_420 ? 8 : 4), odd = all_16(is_420 ? 7 : 8);
  for (int x = 0; x < width; x += 32, cb += 16, cr += 16) {
    store_pixels(to_rgb(even_bytes(y + x), interpolate(cb, -1, even), interpolate(cr, -1, even)),
                 to_rgb(odd_bytes(y + x), interpolate(cb, 1, odd), interpolate(cr, 1, odd)),
                 out + x * kPixelBytes);
  }
}

}  // namespace fastload::avx2

#endif

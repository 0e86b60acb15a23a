// The output stage's common layouts in AVX2. Where a row is not a whole number of vectors, its last
// step overlaps the one before.
#include "pixels/output.h"

#ifdef FASTLOAD_X86

#include <algorithm>

namespace fastload {
namespace {

// The eight pixels that belong at column x of the result.
FASTLOAD_AVX2 inline __m256i load_pixels(const uint8_t* row, int x, int width, bool mirrored) {
  const int from = mirrored ? width - 8 - x : x;
  const __m256i pixels =
      _mm256_loadu_si256(reinterpret_cast<const __m256i*>(row + from * kPixelBytes));
  if (!mirrored) return pixels;
  return _mm256_permutevar8x32_epi32(pixels, _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0));
}

FASTLOAD_AVX2 inline __m256 times(__m256 value, const float (&parts)[2]) {
  return _mm256_fmadd_ps(value, _mm256_set1_ps(parts[0]),
                         _mm256_mul_ps(value, _mm256_set1_ps(parts[1])));
}

template <bool kStream, bool kMirrored>
FASTLOAD_AVX2 void float_planes(View image, const std::vector<Formula>& formulas, float* target) {
  const int width = image.width;
  for (size_t c = 0; c < formulas.size(); ++c) {
    const Formula formula = formulas[c];
    const __m256i pick_channel =
        _mm256_add_epi32(_mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12),
                         _mm256_set1_epi32(static_cast<int>(0x80808000 + c)));
    for (int y = 0; y < image.height; ++y, target += width) {
      const uint8_t* row = image.row(y);
      for (int next = 0; next < width; next += 8) {
        const int x = kStream ? next : std::min(next, width - 8);
        const __m256 levels = _mm256_cvtepi32_ps(
            _mm256_shuffle_epi8(load_pixels(row, x, width, kMirrored), pick_channel));
        const __m256 values =
            times(_mm256_sub_ps(times(levels, formula.scale), _mm256_set1_ps(formula.mean)),
                  formula.gain);
        kStream ? _mm256_stream_ps(target + x, values) : _mm256_storeu_ps(target + x, values);
      }
    }
  }
  if (kStream) _mm_sfence();
}

// Eight pixels make three vectors of floats, and this makes one of them.
struct Third {
  __m256i pixel, channel;
  __m256 scale[2], mean, gain[2];

  FASTLOAD_AVX2 Third(const std::vector<Formula>& formulas, int which) {
    int pixels[8], channels[8];
    float terms[5][8];
    for (int lane = 0; lane < 8; ++lane) {
      const int element = 8 * which + lane;
      const Formula& f = formulas[element % 3];
      pixels[lane] = element / 3;
      channels[lane] = static_cast<int>(0x80808000 + 4 * (lane % 4) + element % 3);
      int term = 0;
      for (float value : {f.scale[0], f.scale[1], f.mean, f.gain[0], f.gain[1]}) {
        terms[term++][lane] = value;
      }
    }
    pixel = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(pixels));
    channel = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(channels));
    int term = 0;
    for (__m256* vector : {&scale[0], &scale[1], &mean, &gain[0], &gain[1]}) {
      *vector = _mm256_loadu_ps(terms[term++]);
    }
  }

  FASTLOAD_AVX2 __m256 of(__m256i pixels) const {
    const __m256 levels = _mm256_cvtepi32_ps(
        _mm256_shuffle_epi8(_mm256_permutevar8x32_epi32(pixels, pixel), channel));
    const __m256 centred =
        _mm256_sub_ps(_mm256_fmadd_ps(levels, scale[0], _mm256_mul_ps(levels, scale[1])), mean);
    return _mm256_fmadd_ps(centred, gain[0], _mm256_mul_ps(centred, gain[1]));
  }
};

}  // namespace

FASTLOAD_AVX2 void write_float_rgb_avx2(View image, bool mirrored,
                                        const std::vector<Formula>& formulas, float* target) {
  const int width = image.width;
  const Third thirds[3] = {{formulas, 0}, {formulas, 1}, {formulas, 2}};
  for (int y = 0; y < image.height; ++y, target += 3 * width) {
    for (int next = 0; next < width; next += 8) {
      const int x = std::min(next, width - 8);
      const __m256i pixels = load_pixels(image.row(y), x, width, mirrored);
      for (int i = 0; i < 3; ++i) _mm256_storeu_ps(target + 3 * x + 8 * i, thirds[i].of(pixels));
    }
  }
}

FASTLOAD_AVX2 void write_byte_planes_avx2(View image, bool mirrored, int channels,
                                          uint8_t* target) {
  const int width = image.width;
  const size_t plane = static_cast<size_t>(width) * image.height;
  const __m256i by_channel = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  const __m256i join_lanes = _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7);
  for (int y = 0; y < image.height; ++y, target += width) {
    const uint8_t* row = image.row(y);
    for (int next = 0; next < width; next += 16) {
      const int x = std::min(next, width - 16);
      const __m256i a = _mm256_shuffle_epi8(load_pixels(row, x, width, mirrored), by_channel);
      const __m256i b = _mm256_shuffle_epi8(load_pixels(row, x + 8, width, mirrored), by_channel);
      const __m256i red_green =
          _mm256_permutevar8x32_epi32(_mm256_unpacklo_epi64(a, b), join_lanes);
      const __m256i blue = _mm256_permutevar8x32_epi32(_mm256_unpackhi_epi64(a, b), join_lanes);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(target + x), _mm256_castsi256_si128(red_green));
      if (channels == 1) continue;
      _mm_storeu_si128(reinterpret_cast<__m128i*>(target + plane + x),
                       _mm256_extracti128_si256(red_green, 1));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(target + 2 * plane + x),
                       _mm256_castsi256_si128(blue));
    }
  }
}

FASTLOAD_AVX2 void write_rgb_avx2(View image, bool mirrored, uint8_t* target) {
  const int width = image.width;
  const __m256i drop_fourth = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
  const __m256i close_gap = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 3, 7);
  for (int y = 0; y < image.height; ++y, target += 3 * width) {
    const uint8_t* row = image.row(y);
    for (int next = 0; next < width; next += 8) {
      const int x = std::min(next, width - 8);
      const __m256i bytes = _mm256_permutevar8x32_epi32(
          _mm256_shuffle_epi8(load_pixels(row, x, width, mirrored), drop_fourth), close_gap);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(target + 3 * x), _mm256_castsi256_si128(bytes));
      _mm_storeu_si64(target + 3 * x + 16, _mm256_extracti128_si256(bytes, 1));
    }
  }
}

void write_float_planes_avx2(View image, bool mirrored, const std::vector<Formula>& formulas,
                             float* target) {
  // Streaming stores skip reading the batch's old contents and leave the cache to the decoder.
  const bool aligned = image.width % 8 == 0 && reinterpret_cast<uintptr_t>(target) % 32 == 0;
  constexpr decltype(&float_planes<false, false>) kernels[2][2] = {
      {float_planes<false, false>, float_planes<false, true>},
      {float_planes<true, false>, float_planes<true, true>}};
  kernels[aligned][mirrored](image, formulas, target);
}

}  // namespace fastload

#endif

// Short names for what the JPEG kernels do to AVX2 vectors.
#pragma once

#include "base/image.h"
#include "platform/simd.h"

#ifdef FASTLOAD_X86

#define FASTLOAD_AVX2_INLINE FASTLOAD_AVX2 inline __attribute__((always_inline))

namespace fastload::avx2 {

FASTLOAD_AVX2_INLINE __m256i load_256(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

FASTLOAD_AVX2_INLINE __m128i load_128(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

FASTLOAD_AVX2_INLINE void store_256(void* to, __m256i vector) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), vector);
}

// Sixteen bytes in both halves, as a table for _mm256_shuffle_epi8.
FASTLOAD_AVX2_INLINE __m256i byte_table(const void* from) {
  return _mm256_broadcastsi128_si256(load_128(from));
}

FASTLOAD_AVX2_INLINE __m256i all_16(int value) {
  return _mm256_set1_epi16(static_cast<int16_t>(value));
}

FASTLOAD_AVX2_INLINE __m256i all_32(uint32_t value) {
  return _mm256_set1_epi32(static_cast<int>(value));
}

// For each pair of 16-bit numbers, the 32-bit sum `first * a + second * b`.
FASTLOAD_AVX2_INLINE __m256i weigh(__m256i pairs, int a, int b) {
  return _mm256_madd_epi16(pairs, all_32(static_cast<uint32_t>(b) << 16 | (a & 0xffff)));
}

// Each 32-bit number from `b` where `mask` is set, else from `a`.
FASTLOAD_AVX2_INLINE __m256i choose(__m256i a, __m256i b, __m256i mask) {
  return _mm256_castps_si256(
      _mm256_blendv_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), _mm256_castsi256_ps(mask)));
}

// From each half, the even or the odd 32-bit numbers of `a`, then those of `b`.
FASTLOAD_AVX2_INLINE __m256i evens(__m256i a, __m256i b) {
  return _mm256_castps_si256(
      _mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), 0x88));
}

FASTLOAD_AVX2_INLINE __m256i odds(__m256i a, __m256i b) {
  return _mm256_castps_si256(
      _mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), 0xdd));
}

FASTLOAD_AVX2_INLINE __m256i low_halves(__m256i a, __m256i b) {
  return _mm256_inserti128_si256(a, _mm256_castsi256_si128(b), 1);
}

FASTLOAD_AVX2_INLINE __m256i high_halves(__m256i a, __m256i b) {
  return _mm256_permute2x128_si256(a, b, 0x31);
}

}  // namespace fastload::avx2

#endif

// Converts between tightly packed pixels, as NumPy and raw records hold them, and RGBX.
#pragma once

#include "base/image.h"
#include "platform/simd.h"

namespace fastload {

// Height x width x channels bytes that someone else owns, with 1, 3 or 4 channels.
struct PackedPixels {
  const uint8_t* data = nullptr;
  Size size;
  int channels = 3;
};

#ifdef FASTLOAD_X86
// Returns how many pixels it did. It stops early enough never to read past the row.
FASTLOAD_AVX2 inline int unpack_rgb_avx2(const uint8_t* in, uint8_t* out, int width) {
  const __m256i spread = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1));
  int x = 0;
  for (; x + 10 <= width; x += 8) {
    const __m256i pixels = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(in + 3 * x + 12),
                                               reinterpret_cast<const __m128i*>(in + 3 * x));
    _mm256_store_si256(reinterpret_cast<__m256i*>(out + kPixelBytes * x),
                       _mm256_shuffle_epi8(pixels, spread));
  }
  return x;
}
#endif

// Copies `region` into `buffer`. Grey goes into all three colours, and a fourth channel is dropped.
inline View unpack(PackedPixels source, Rect region, Buffer& buffer) {
  const View result = buffer.image(region.size());
  const int channels = source.channels;
  const int step = channels == 1 ? 0 : 1;
  for (int y = 0; y < region.height; ++y) {
    const size_t first_pixel = static_cast<size_t>(region.y + y) * source.size.width + region.x;
    const uint8_t* in = source.data + first_pixel * channels;
    uint8_t* out = result.row(y);
    if (channels == kPixelBytes) {
      for (int x = 0; x < region.width; ++x) {
        uint32_t pixel;
        std::memcpy(&pixel, in + x * kPixelBytes, sizeof pixel);
        pixels_of(result, y)[x] = pixel & 0xffffff;
      }
      continue;
    }
    int x = 0;
    FASTLOAD_IF_AVX2(x = channels == 3 ? unpack_rgb_avx2(in, out, region.width) : 0);
    for (; x < region.width; ++x) {
      for (int c = 0; c < 3; ++c) out[x * kPixelBytes + c] = in[x * channels + c * step];
      out[x * kPixelBytes + 3] = 0;
    }
  }
  return result;
}

}  // namespace fastload

// Pillow's blur in AVX2. Each row is spread over three planes of 16-bit levels, and goes through
// all six passes while it is in the cache.
#include "pixels/box_blur.h"
#include "platform/simd.h"

#ifdef FASTLOAD_X86

#include <algorithm>

namespace fastload {
namespace {

constexpr int kWords = 16;

FASTLOAD_AVX2 inline __m256i load_words(const int16_t* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
}

FASTLOAD_AVX2 inline void store_words(int16_t* to, __m256i words) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), words);
}

// How a row's three planes lie in a line of words. Each has a margin on both sides.
struct Planes {
  Planes(int pixels, int margin)
      : width(pixels),
        lead((margin + kWords - 1) / kWords * kWords),
        pitch((std::ptrdiff_t{pixels} + kWords - 1) / kWords * kWords + 2 * lead) {}

  std::ptrdiff_t start(int c) const { return c * pitch + lead; }
  std::ptrdiff_t words() const { return 3 * pitch; }

  int width, lead;
  std::ptrdiff_t pitch;
};

FASTLOAD_AVX2 void split(const uint32_t* row, Planes planes, int16_t* line) {
  const __m256i low_byte = _mm256_set1_epi32(255);
  for (int x = 0; x < planes.width; x += kWords) {
    const auto* in = reinterpret_cast<const __m128i*>(row + x);
    __m256i a = _mm256_loadu2_m128i(in + 2, in), b = _mm256_loadu2_m128i(in + 3, in + 1);
    for (int c = 0; c < 3; ++c, a = _mm256_srli_epi32(a, 8), b = _mm256_srli_epi32(b, 8)) {
      store_words(line + planes.start(c) + x, _mm256_packus_epi32(a & low_byte, b & low_byte));
    }
  }
}

FASTLOAD_AVX2 void merge(const int16_t* line, Planes planes, uint32_t* row) {
  for (int x = 0; x < planes.width; x += kWords) {
    const __m256i red = load_words(line + planes.start(0) + x);
    const __m256i green = _mm256_slli_epi16(load_words(line + planes.start(1) + x), 8);
    const __m256i blue = load_words(line + planes.start(2) + x);
    const bool is_whole = x + kWords <= planes.width;
    uint32_t tail[kWords];
    auto* out = reinterpret_cast<__m128i*>(is_whole ? row + x : tail);
    _mm256_storeu2_m128i(out + 2, out, _mm256_unpacklo_epi16(red | green, blue));
    _mm256_storeu2_m128i(out + 3, out + 1, _mm256_unpackhi_epi16(red | green, blue));
    if (!is_whole) std::copy_n(tail, planes.width - x, row + x);
  }
}

FASTLOAD_AVX2 void repeat_edges(Planes planes, int16_t* line) {
  for (int c = 0; c < 3; ++c) {
    int16_t *first = line + planes.start(c), *end = first + planes.width;
    for (int x = 0; x < planes.lead; x += kWords) {
      store_words(first - kWords - x, _mm256_set1_epi16(*first));
      store_words(end + x, _mm256_set1_epi16(end[-1]));
    }
  }
}

// One pass over one row. `taps` are its 2 * radius + 3 neighbours, as lines. A weight is split into
// high * 2^16 + low, and the low half of the low parts' sum cannot change the rounded level.
// kRadius is -1 where the radius is known only at run time.
template <int kRadius>
FASTLOAD_AVX2 void blur_line(Box box, const int16_t* const* taps, Planes planes, int16_t* out) {
  const int last = 2 * (kRadius < 0 ? box.radius : kRadius) + 2;
  const __m256i inner = _mm256_set1_epi16(static_cast<int16_t>((box.inner + 0x8000) >> 16));
  const __m256i outer = _mm256_set1_epi16(static_cast<int16_t>((box.outer + 0x8000) >> 16));
  const __m256i lows = _mm256_set1_epi32(static_cast<int>((box.inner & 0xffff) | box.outer << 16));
  // A copy that the stores cannot alias stays in registers.
  const int16_t* lines[2 * (kRadius < 0 ? kMaxVectorBoxRadius : kRadius) + 3];
  std::copy_n(taps, last + 1, lines);
  for (int c = 0; c < 3; ++c) {
    for (std::ptrdiff_t x = planes.start(c), end = x + planes.width; x < end; x += kWords) {
      const __m256i ends = _mm256_add_epi16(load_words(lines[0] + x), load_words(lines[last] + x));
      __m256i sum = load_words(lines[1] + x);
      for (int t = 2; t < last; ++t) sum = _mm256_add_epi16(sum, load_words(lines[t] + x));
      const __m256i high =
          _mm256_add_epi16(_mm256_mullo_epi16(sum, inner), _mm256_mullo_epi16(ends, outer));
      const __m256i low = _mm256_packs_epi32(
          _mm256_srai_epi32(_mm256_madd_epi16(_mm256_unpacklo_epi16(sum, ends), lows), 16),
          _mm256_srai_epi32(_mm256_madd_epi16(_mm256_unpackhi_epi16(sum, ends), lows), 16));
      const __m256i total = _mm256_add_epi16(_mm256_add_epi16(high, _mm256_set1_epi16(128)), low);
      store_words(out + x, _mm256_srli_epi16(total, 8));
    }
  }
}

}  // namespace

void box_blur_avx2(View image, Box box, Buffer& scratch) {
  const auto blur = box.radius == 0 ? blur_line<0> : box.radius == 1 ? blur_line<1> : blur_line<-1>;
  const int reach = box.radius + 1, span = 2 * reach + 1;
  const Planes planes(image.width, reach);
  // Each vertical pass reads a ring of the rows that the pass before it has made.
  const int ring_rows = std::min(span, image.height);
  auto* const memory = reinterpret_cast<int16_t*>(
      scratch.reserve((3 * ring_rows + 2) * planes.words() * sizeof(int16_t)));
  int16_t* const spare[2] = {memory + 3 * ring_rows * planes.words(),
                             memory + (3 * ring_rows + 1) * planes.words()};
  const auto ring = [&](int pass, int y) {
    return memory + (pass * ring_rows + y % ring_rows) * planes.words();
  };
  const int16_t* taps[2 * kMaxVectorBoxRadius + 3];
  for (int newest = 0; newest < image.height + 3 * reach; ++newest) {
    if (newest < image.height) {
      split(pixels_of(image, newest), planes, spare[0]);
      for (int pass = 0; pass < 3; ++pass) {
        repeat_edges(planes, spare[pass % 2]);
        for (int t = 0; t < span; ++t) taps[t] = spare[pass % 2] + (t - reach);
        blur(box, taps, planes, pass < 2 ? spare[1 - pass] : ring(0, newest));
      }
    }
    for (int pass = 0, y = newest - reach; pass < 3 && y >= 0; ++pass, y -= reach) {
      if (y >= image.height) continue;
      for (int t = 0; t < span; ++t) {
        taps[t] = ring(pass, std::clamp(y + t - reach, 0, image.height - 1));
      }
      blur(box, taps, planes, pass < 2 ? ring(pass + 1, y) : spare[0]);
      if (pass == 2) merge(spare[0], planes, pixels_of(image, y));
    }
  }
}

}  // namespace fastload

#endif

#include "codecs/png_filters.h"

#include "base/image.h"

namespace fastload {
namespace {

// Each pixel waits for the one to its left, so only its own bytes can be worked on together.
// These are the compiler's vectors, which need no more than SSE2 or NEON.
using ByteLanes = uint8_t __attribute__((vector_size(16)));
using WordLanes = int16_t __attribute__((vector_size(16)));
using Halves = uint64_t __attribute__((vector_size(16)));

template <int... kPicks>
ByteLanes pick(ByteLanes first, ByteLanes second) {
#ifdef __clang__
  return __builtin_shufflevector(first, second, kPicks...);
#else
  return __builtin_shuffle(first, second, ByteLanes{kPicks...});
#endif
}

// Eight bytes, one to a word.
WordLanes load_words(const uint8_t* from) {
  const auto bytes = ByteLanes(Halves{load<uint64_t>(from), 0});
  return WordLanes(
      pick<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(bytes, ByteLanes{}));
}

void store_words(uint8_t* to, WordLanes words) {
  const auto bytes = ByteLanes(words);
  const auto low = pick<0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30>(bytes, bytes);
  std::memcpy(to, &low, 8);
}

// Modulo 256. No carry leaves a byte, so words that hold levels still do.
WordLanes plus(WordLanes a, WordLanes b) { return WordLanes(ByteLanes(a) + ByteLanes(b)); }
WordLanes minus(WordLanes a, WordLanes b) { return WordLanes(ByteLanes(a) - ByteLanes(b)); }

// Paeth's predictor is whichever of the three neighbours is nearest to left + above - corner. That
// is the corner, unless it lies far enough below or above the other two. Both tests pass only if
// all three are equal. This form has few steps between `left` and the result.
WordLanes undo_paeth(WordLanes byte, WordLanes left, WordLanes above, WordLanes corner) {
  const WordLanes low = left < above ? left : above, high = left > above ? left : above;
  const WordLanes pivot = (corner * 3 - above) - left;
  const WordLanes to_high = ~(pivot > low) & minus(high, corner);
  const WordLanes to_low = ~(high > pivot) & minus(low, corner);
  return plus(plus(plus(byte, corner), to_high), to_low);
}

// The lanes past `step` hold nothing of use, and the next pixel overwrites them.
template <class Undo>
void undo_pixels(const uint8_t* in, const uint8_t* above, uint8_t* out, size_t length, int step,
                 Undo undo) {
  WordLanes left{}, corner{};
  for (size_t at = 0; at < length; at += step) {
    const WordLanes upper = load_words(above + at);
    left = undo(load_words(in + at), left, upper, corner);
    store_words(out + at, left);
    corner = upper;
  }
}

}  // namespace

void unfilter_row(const uint8_t* filtered, const uint8_t* above, uint8_t* out, size_t length,
                  int step) {
  using Words = WordLanes;
  const uint8_t* in = filtered + 1;
  const auto by_pixel = [&](auto undo) { undo_pixels(in, above, out, length, step, undo); };
  switch (*filtered) {
    case kNoFilter:
      std::memcpy(out, in, length);
      return;
    case kSubFilter:
      return by_pixel([](Words byte, Words left, Words, Words) { return plus(byte, left); });
    case kUpFilter:
      for (size_t at = 0; at < length; ++at) out[at] = in[at] + above[at];
      return;
    case kAverageFilter:
      return by_pixel(
          [](Words byte, Words left, Words up, Words) { return plus(byte, (left + up) >> 1); });
    default:
      return by_pixel([](auto... neighbours) { return undo_paeth(neighbours...); });
  }
}

}  // namespace fastload

#include "pixels/resize.h"

#include <algorithm>
#include <cmath>

#include "platform/simd.h"

namespace fastload {
namespace {

constexpr int kShift = Taps::kFractionBits, kHalf = 1 << (kShift - 1);

uint8_t to_byte(int value) { return static_cast<uint8_t>(std::clamp(value, 0, 255)); }

void resize_across(View source, View target, const Taps& taps, [[maybe_unused]] Buffer& scratch) {
  FASTLOAD_IF_AVX2(return resize_across_avx2(source, target, taps, scratch));
  for (int y = 0; y < target.height; ++y) {
    uint8_t* out = target.row(y);
    for (int x = 0; x < target.width; ++x, out += kPixelBytes) {
      const uint8_t* in = source.row(y) + taps.starts[x] * kPixelBytes;
      const int32_t* weights = &taps.fixed[static_cast<size_t>(x) * taps.stride];
      int sums[kPixelBytes] = {kHalf, kHalf, kHalf, kHalf};
      for (int t = 0; t < taps.count; ++t) {
        for (int c = 0; c < kPixelBytes; ++c) sums[c] += in[t * kPixelBytes + c] * weights[t];
      }
      for (int c = 0; c < kPixelBytes; ++c) out[c] = to_byte(sums[c] >> kShift);
    }
  }
}

void resize_down(View source, View target, const Taps& taps, [[maybe_unused]] Buffer& scratch) {
  FASTLOAD_IF_AVX2(return resize_down_avx2(source, target, taps, scratch));
  constexpr int kChunk = 32;  // A fixed length, which compilers vectorise.
  for (int y = 0; y < target.height; ++y) {
    const int32_t* weights = &taps.fixed[static_cast<size_t>(y) * taps.stride];
    for (int x = 0; x < target.width * kPixelBytes; x += kChunk) {
      int sums[kChunk];
      std::fill_n(sums, kChunk, kHalf);
      for (int t = 0; t < taps.count; ++t) {
        const uint8_t* in = source.row(taps.starts[y] + t) + x;
        for (int i = 0; i < kChunk; ++i) sums[i] += in[i] * weights[t];
      }
      uint8_t* out = target.row(y) + x;
      for (int i = 0; i < kChunk; ++i) out[i] = to_byte(sums[i] >> kShift);
    }
  }
}

bool goes_vertically_first(Size from, Size to, Passes passes) {
  const int64_t rows_lost = from.height - to.height, columns_lost = from.width - to.width;
  if (rows_lost <= 0) return false;
  if (passes == Passes::kTallFirst) return from.height > int64_t{100} * from.width;
  return passes == Passes::kCheaperFirst && rows_lost > 2 * columns_lost;
}

Arithmetic arithmetic_of(Passes passes) {
  if (passes == Passes::kUnrounded) return Arithmetic::kTensorFloats;
  return passes == Passes::kTensorBytes ? Arithmetic::kTensorBytes : Arithmetic::kPillow;
}

}  // namespace

Rect Resizer::plan(Size from, Size to, Rect window, ResizeMethod method, bool mirrored) {
  const Arithmetic arithmetic = arithmetic_of(method.passes);
  const bool is_small = int64_t{to.width} + to.height <= 128;
  columns_.compute({method.filter, arithmetic, from.width, to.width, mirrored, is_small}, window.x,
                   window.width);
  rows_.compute({method.filter, arithmetic, from.height, to.height, false, is_small}, window.y,
                window.height);
  changes_width_ = from.width != to.width;
  changes_height_ = from.height != to.height;
  vertical_first_ = goes_vertically_first(from, to, method.passes);
  unrounded_ = method.passes == Passes::kUnrounded;
  return {columns_.begin, rows_.begin, columns_.end - columns_.begin, rows_.end - rows_.begin};
}

View Resizer::run(View source, Buffer& target) {
  if (unrounded_) {
    const FloatView exact = run_unrounded(source, float_result_);
    const View result = target.image(exact.size());
    for (int y = 0; y < result.height; ++y) {
      std::transform(exact.row(y), exact.row(y) + result.width * 4, result.row(y),
                     [](float value) { return to_byte(static_cast<int>(std::rint(value))); });
    }
    return result;
  }
  const auto across = [&](View from, Buffer& buffer) {
    const View to = buffer.image({columns_.outputs(), from.height});
    resize_across(from, to, columns_, kernel_scratch_);
    return to;
  };
  const auto down = [&](View from, Buffer& buffer) {
    const View to = buffer.image({from.width, rows_.outputs()});
    resize_down(from, to, rows_, kernel_scratch_);
    return to;
  };
  if (!changes_width_) return down(source, target);
  if (!changes_height_) return across(source, target);
  return vertical_first_ ? across(down(source, between_), target)
                         : down(across(source, between_), target);
}

FloatView Resizer::run_unrounded(View source, Buffer& target) {
  const FloatView result = target.image<float>({columns_.outputs(), rows_.outputs()});
  float* line = between_.image<float>({source.width, 1}).data;
  const int line_length = source.width * 4;
  for (int y = 0; y < result.height; ++y) {
    std::fill_n(line, line_length, 0.0f);
    for (int t = 0; t < rows_.count; ++t) {
      const float weight = rows_.floats[static_cast<size_t>(y) * rows_.stride + t];
      const uint8_t* in = source.row(rows_.starts[y] + t);
      for (int i = 0; i < line_length; ++i) line[i] += weight * in[i];
    }
    for (int x = 0; x < result.width; ++x) {
      const float* weights = &columns_.floats[static_cast<size_t>(x) * columns_.stride];
      const float* in = line + columns_.starts[x] * 4;
      float sums[4] = {};
      for (int t = 0; t < columns_.count; ++t) {
        for (int c = 0; c < 4; ++c) sums[c] += weights[t] * in[t * 4 + c];
      }
      std::copy_n(sums, 4, result.row(y) + x * 4);
    }
  }
  return result;
}

}  // namespace fastload

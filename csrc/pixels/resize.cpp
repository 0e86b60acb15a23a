#include "pixels/resize.h"

#include <algorithm>
#include <cmath>

#include "platform/simd.h"

namespace fastload {
namespace {

uint8_t to_byte(int value) { return static_cast<uint8_t>(std::clamp(value, 0, 255)); }

void resize_across(View source, View target, const Taps& taps, [[maybe_unused]] Buffer& scratch) {
  FASTLOAD_IF_AVX2(return resize_across_avx2(source, target, taps, scratch));
  const int half = 1 << (taps.shift - 1);
  for (int y = 0; y < target.height; ++y) {
    uint8_t* out = target.row(y);
    for (int x = 0; x < target.width; ++x, out += kPixelBytes) {
      const uint8_t* in = source.row(y) + taps.starts[x] * kPixelBytes;
      const int16_t* weights = &taps.fixed[static_cast<size_t>(x) * taps.stride];
      int sums[kPixelBytes] = {half, half, half, half};
      for (int t = 0; t < taps.count; ++t) {
        for (int c = 0; c < kPixelBytes; ++c) sums[c] += in[t * kPixelBytes + c] * weights[t];
      }
      for (int c = 0; c < kPixelBytes; ++c) out[c] = to_byte(sums[c] >> taps.shift);
    }
  }
}

void resize_down(View source, View target, const Taps& taps) {
  FASTLOAD_IF_AVX2(return resize_down_avx2(source, target, taps));
  constexpr int kChunk = 32;  // A fixed length, which compilers vectorise.
  const int shift = taps.shift;
  for (int y = 0; y < target.height; ++y) {
    const int16_t* weights = &taps.fixed[static_cast<size_t>(y) * taps.stride];
    for (int x = 0; x < target.width * kPixelBytes; x += kChunk) {
      int sums[kChunk];
      std::fill_n(sums, kChunk, 1 << (shift - 1));
      for (int t = 0; t < taps.count; ++t) {
        const uint8_t* in = source.row(taps.starts[y] + t) + x;
        for (int i = 0; i < kChunk; ++i) sums[i] += in[i] * weights[t];
      }
      uint8_t* out = target.row(y) + x;
      for (int i = 0; i < kChunk; ++i) out[i] = to_byte(sums[i] >> shift);
    }
  }
}

}  // namespace

Rect Resizer::plan(Size from, Size to, Rect window, ResizeMethod method) {
  columns_.compute(method.filter, from.width, to.width, window.x, window.width);
  rows_.compute(method.filter, from.height, to.height, window.y, window.height);
  changes_width_ = from.width != to.width;
  changes_height_ = from.height != to.height;
  const int rows_lost = from.height - to.height, columns_lost = from.width - to.width;
  vertical_first_ =
      method.passes == Passes::kCheaperFirst && rows_lost > 0 && rows_lost > 2 * columns_lost;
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
    resize_down(from, to, rows_);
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
      const auto weight =
          static_cast<float>(rows_.weights[static_cast<size_t>(y) * rows_.stride + t]);
      const uint8_t* in = source.row(rows_.starts[y] + t);
      for (int i = 0; i < line_length; ++i) line[i] += weight * in[i];
    }
    for (int x = 0; x < result.width; ++x) {
      const double* weights = &columns_.weights[static_cast<size_t>(x) * columns_.stride];
      const float* in = line + columns_.starts[x] * 4;
      float sums[4] = {};
      for (int t = 0; t < columns_.count; ++t) {
        for (int c = 0; c < 4; ++c) sums[c] += static_cast<float>(weights[t]) * in[t * 4 + c];
      }
      std::copy_n(sums, 4, result.row(y) + x * 4);
    }
  }
  return result;
}

}  // namespace fastload

#include "pixels/resize.h"

#include <algorithm>

#include "pixels/vectors.h"
#include "platform/simd.h"

namespace fastload {
namespace {

constexpr int kShift = Taps::kFractionBits, kHalf = 1 << (kShift - 1);
constexpr int kMaxSide = 1 << 22;

uint8_t to_byte(int value) { return static_cast<uint8_t>(std::clamp(value, 0, 255)); }

void resize_across(View source, View target, const Taps& taps, [[maybe_unused]] Buffer& scratch) {
  FASTLOAD_IF_AVX2(return resize_across_avx2(source, target, taps, scratch));
  for (int y = 0; y < target.height; ++y) {
    uint8_t* out = target.row(y);
    for (int x = 0; x < target.width; ++x, out += kPixelBytes) {
      const Span span = taps.spans[x];
      const uint8_t* in = source.row(y) + std::ptrdiff_t{span.start} * kPixelBytes;
      const int32_t* weights = &taps.fixed[span.offset];
      int sums[kPixelBytes] = {kHalf, kHalf, kHalf, kHalf};
      for (int t = 0; t < span.length; ++t) {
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
    const Span span = taps.spans[y];
    const int32_t* weights = &taps.fixed[span.offset];
    for (int x = 0; x < target.width * kPixelBytes; x += kChunk) {
      int sums[kChunk];
      std::fill_n(sums, kChunk, kHalf);
      for (int t = 0; t < span.length; ++t) {
        const uint8_t* in = source.row(span.start + t) + x;
        for (int i = 0; i < kChunk; ++i) sums[i] += in[i] * weights[t];
      }
      uint8_t* out = target.row(y) + x;
      for (int i = 0; i < kChunk; ++i) out[i] = to_byte(sums[i] >> kShift);
    }
  }
}

void pick_pixels(View source, View target, const Taps& columns, const Taps& rows) {
  for (int y = 0; y < target.height; ++y) {
    uint32_t* out = pixels_of(target, y);
    if (y > 0 && rows.spans[y].start == rows.spans[y - 1].start) {
      std::copy_n(pixels_of(target, y - 1), target.width, out);
      continue;
    }
    const uint32_t* in = pixels_of(source, rows.spans[y].start);
    for (const Span& span : columns.spans) *out++ = in[span.start];
  }
}

void round_to_levels(FloatView source, View target) {
  run_vectorised([=] {
    for (int y = 0; y < target.height; ++y) {
      const float* in = source.row(y);
      std::transform(in, in + std::ptrdiff_t{target.width} * 4, target.row(y),
                     [](float value) { return to_byte(static_cast<int>(rounded(value))); });
    }
  });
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

ResizePlan::ResizePlan(Size from, Size to, ResizeMethod method, bool mirrored) {
  const Arithmetic arithmetic = arithmetic_of(method.passes);
  // Scratch memory grows with the source's sides, and torch's precision needs every output's taps.
  const Size weighed = arithmetic == Arithmetic::kTensorBytes ? to : Size{};
  if (std::max({from.width, from.height, weighed.width, weighed.height}) > kMaxSide) {
    throw Refusal("the image is too long to resize");
  }
  const bool is_small = int64_t{to.width} + to.height <= 128;
  across = {method.filter, arithmetic, from.width, to.width, mirrored, is_small};
  down = {method.filter, arithmetic, from.height, to.height, false, is_small};
  vertical_first = goes_vertically_first(from, to, method.passes);
}

Rect Resizer::plan(Size from, Size to, Rect window, ResizeMethod method, bool mirrored) {
  const ResizePlan axes(from, to, method, mirrored);
  columns_.compute(axes.across, window.x, window.width);
  rows_.compute(axes.down, window.y, window.height);
  changes_width_ = from.width != to.width;
  changes_height_ = from.height != to.height;
  vertical_first_ = axes.vertical_first;
  method_ = method;
  return {columns_.begin, rows_.begin, columns_.end - columns_.begin, rows_.end - rows_.begin};
}

View Resizer::run(View source, Buffer& target) {
  const View result = target.image({columns_.outputs(), rows_.outputs()});
  if (is_nearest(method_.filter)) {
    pick_pixels(source, result, columns_, rows_);
  } else if (method_.passes == Passes::kUnrounded) {
    round_to_levels(run_unrounded(source, float_result_), result);
  } else if (!changes_width_) {
    resize_down(source, result, rows_, kernel_scratch_);
  } else if (!changes_height_) {
    resize_across(source, result, columns_, kernel_scratch_);
  } else if (vertical_first_) {
    const View between = between_.image({source.width, result.height});
    resize_down(source, between, rows_, kernel_scratch_);
    resize_across(between, result, columns_, kernel_scratch_);
  } else {
    across_then_down(source, result);
  }
  return result;
}

void Resizer::across_then_down(View source, View target) {
  FASTLOAD_IF_AVX2(
      return resize_both_avx2(source, target, columns_, rows_, between_, kernel_scratch_));
  const View between = between_.image({target.width, source.height});
  resize_across(source, between, columns_, kernel_scratch_);
  resize_down(between, target, rows_, kernel_scratch_);
}

FloatView Resizer::run_unrounded(View source, Buffer& target) {
  using Pixel = float __attribute__((vector_size(16)));
  const FloatView result = target.image<float>({columns_.outputs(), rows_.outputs()});
  float* const line = between_.image<float>({source.width, 1}).data;
  const std::ptrdiff_t line_length = std::ptrdiff_t{source.width} * 4;
  run_vectorised([&] {
    for (int y = 0; y < result.height; ++y) {
      const Span down = rows_.spans[y];
      std::fill_n(line, line_length, 0.0f);
      for (int t = 0; t < down.length; ++t) {
        const float weight = rows_.floats[down.offset + t];
        const uint8_t* in = source.row(down.start + t);
        for (std::ptrdiff_t i = 0; i < line_length; ++i) line[i] += weight * in[i];
      }
      float* out = result.row(y);
      for (const Span& span : columns_.spans) {
        const float *weights = &columns_.floats[span.offset], *in = line + size_t{4} * span.start;
        Pixel sum{};
        for (int t = 0; t < span.length; ++t, in += 4) sum += weights[t] * load<Pixel>(in);
        std::memcpy(out, &sum, sizeof sum);
        out += 4;
      }
    }
  });
  return result;
}

}  // namespace fastload

// The passes of a resize in AVX2. Both are weighted sums of whole lines, so the horizontal pass
// transposes a band of 32 rows and back. That also parts the channels, and drops the fourth.
#include "pixels/resize.h"
#include "pixels/weighted_sum_avx2.h"

#ifdef FASTLOAD_X86

#include <algorithm>

// Everything is inlined into a pass, so that its weights stay in registers.
#define FASTLOAD_AVX2_KERNEL FASTLOAD_AVX2 __attribute__((flatten))

namespace fastload {
namespace {

// 32 pixels of a column or a row, as one vector for each channel.
constexpr int kBlockPixels = 32;
struct Block {
  __m256i channels[3];
};

// The sums of one pass, and any blocks that it works in, laid out in scratch memory.
struct Pass {
  Pass(const Taps& taps, std::ptrdiff_t stride, size_t block_count, Buffer& scratch)
      : outputs(taps.outputs()) {
    const size_t block_bytes = block_count * sizeof(Block);
    const size_t sum_bytes = outputs * sizeof(WeightedSum);
    size_t pair_count = 0;
    for (const Span& span : taps.spans) pair_count += WeightedSum::pairs_in(span);
    uint8_t* memory = scratch.reserve(block_bytes + sum_bytes + pair_count * sizeof(WeightPair));
    blocks = reinterpret_cast<Block*>(memory);
    sums = reinterpret_cast<WeightedSum*>(memory + block_bytes);
    auto* pairs = reinterpret_cast<WeightPair*>(memory + block_bytes + sum_bytes);
    for (int i = 0; i < outputs; ++i) {
      const Span span = taps.spans[i];
      new (sums + i) WeightedSum(span, &taps.fixed[span.offset], stride, pairs);
      pairs += WeightedSum::pairs_in(span);
    }
  }

  int outputs;
  Block* blocks;
  WeightedSum* sums;
};

// Transposes the 16 x 16 bytes in each half of the vectors.
FASTLOAD_AVX2 inline void transpose(__m256i (&lines)[16]) {
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    __m256i next[16];
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      next[2 * i] = _mm256_unpacklo_epi8(lines[i], lines[i + 8]);
      next[2 * i + 1] = _mm256_unpackhi_epi8(lines[i], lines[i + 8]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) lines[i] = next[i];
  }
}

// 32 rows from `top` on. Past the end of the image, its last row repeats.
class Band {
 public:
  Band(View image, int top) {
    for (int i = 0; i < kBlockPixels; ++i)
      rows_[i] = image.row(std::min(top + i, image.height - 1));
  }

  // Gives, for each of the 16 bytes from `offset` on, that byte of every row.
  FASTLOAD_AVX2 void read(std::ptrdiff_t offset, __m256i (&lines)[16]) const {
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) lines[i] = _mm256_loadu2_m128i(at(i + 16, offset), at(i, offset));
    transpose(lines);
  }

  FASTLOAD_AVX2 void write(std::ptrdiff_t offset, __m256i (&lines)[16]) const {
    transpose(lines);
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) _mm256_storeu2_m128i(at(i + 16, offset), at(i, offset), lines[i]);
  }

 private:
  __m128i* at(int row, std::ptrdiff_t offset) const {
    return reinterpret_cast<__m128i*>(rows_[row] + offset);
  }

  uint8_t* rows_[kBlockPixels];
};

FASTLOAD_AVX2 inline void read_four_columns(const Band& band, std::ptrdiff_t x, Block* columns) {
  __m256i lines[16];
  band.read(x * kPixelBytes, lines);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) columns[i] = {{lines[4 * i], lines[4 * i + 1], lines[4 * i + 2]}};
}

// The first `count` of 32 columns, from column `x` on, as pixels.
FASTLOAD_AVX2 void write_pixels(const Band& band, std::ptrdiff_t x, const Block* columns,
                                int count) {
  for (int first = 0; first < count; first += 4) {
    __m256i lines[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) {
      lines[i] = i % 4 < 3 ? columns[first + i / 4].channels[i % 4] : _mm256_setzero_si256();
    }
    band.write((x + first) * kPixelBytes, lines);
  }
}

// The same as one block in each row. Its pixels are in the order that store_pixels() undoes.
FASTLOAD_AVX2 void write_blocks(const Band& band, std::ptrdiff_t x, const Block* columns, int) {
  for (int part = 0; part < 6; ++part) {
    __m256i lines[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i)
      lines[i] = columns[i / 4 * 8 + part % 2 * 4 + i % 4].channels[part / 2];
    band.write(3 * x + 16 * part, lines);
  }
}

// Writes the first `count` pixels of a block, and up to seven more.
FASTLOAD_AVX2 inline void store_pixels(const Block& block, int count, uint32_t* out) {
  const auto [red, green, blue] = block.channels;
  const __m256i red_green[2] = {_mm256_unpacklo_epi8(red, green), _mm256_unpackhi_epi8(red, green)};
  const __m256i blues[2] = {_mm256_unpacklo_epi8(blue, blue), _mm256_unpackhi_epi8(blue, blue)};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    if (8 * i >= count) break;
    _mm256_store_si256(reinterpret_cast<__m256i*>(out + 8 * i),
                       i % 2 ? _mm256_unpackhi_epi16(red_green[i / 2], blues[i / 2])
                             : _mm256_unpacklo_epi16(red_green[i / 2], blues[i / 2]));
  }
}

template <class Sum>
FASTLOAD_AVX2 inline Block sum_block(const Sum& sum, const void* in) {
  const auto* bytes = static_cast<const uint8_t*>(in);
  return {{sum(bytes), sum(bytes + 32), sum(bytes + 64)}};
}

template <auto kWrite>
FASTLOAD_AVX2_KERNEL void across(View source, View target, const Taps& taps, Buffer& scratch) {
  const Pass pass(taps, sizeof(Block), size_t{3} + source.width, scratch);
  Block results[kBlockPixels] = {};
  for (int top = 0; top < source.height; top += kBlockPixels) {
    const Band in(source, top), out(target, top);
    // Columns are transposed just before they are summed, so that they are still in the cache.
    for (int x = 0, ready = 0; x < pass.outputs; x += kBlockPixels) {
      const int count = std::min(kBlockPixels, pass.outputs - x);
      int needed = ready;
      for (int i = x; i < x + count; ++i) {
        needed = std::max(needed, taps.spans[i].start + taps.spans[i].length);
      }
      for (; ready < needed; ready += 4) read_four_columns(in, ready, pass.blocks + ready);
      for (int i = 0; i < count; ++i) {
        pass.sums[x + i].with_kernel(
            [&](const auto& sum) FASTLOAD_AVX2 { results[i] = sum_block(sum, pass.blocks); });
      }
      kWrite(out, x, results, count);
    }
  }
}

FASTLOAD_AVX2_KERNEL void down_pixels(View source, View target, const Pass pass) {
  const std::ptrdiff_t bytes = std::ptrdiff_t{target.width} * kPixelBytes;
  for (int y = 0; y < target.height; ++y) {
    pass.sums[y].with_kernel([=, out = target.row(y)](const auto& sum) FASTLOAD_AVX2 {
      for (std::ptrdiff_t x = 0; x < bytes; x += 32) {
        _mm256_store_si256(reinterpret_cast<__m256i*>(out + x), sum(source.data + x));
      }
    });
  }
}

FASTLOAD_AVX2_KERNEL void down_blocks(View source, View target, const Pass pass) {
  for (int y = 0; y < target.height; ++y) {
    pass.sums[y].with_kernel([=, out = pixels_of(target, y)](const auto& sum) FASTLOAD_AVX2 {
      const uint8_t* in = source.data;
      for (int x = 0; x < target.width; x += kBlockPixels, in += sizeof(Block)) {
        store_pixels(sum_block(sum, in), target.width - x, out + x);
      }
    });
  }
}

}  // namespace

void resize_across_avx2(View source, View target, const Taps& taps, Buffer& scratch) {
  across<write_pixels>(source, target, taps, scratch);
}

void resize_down_avx2(View source, View target, const Taps& taps, Buffer& scratch) {
  down_pixels(source, target, Pass(taps, source.stride, 0, scratch));
}

void resize_both_avx2(View source, View target, const Taps& columns, const Taps& rows,
                      Buffer& between, Buffer& scratch) {
  const int blocks_in_row = (target.width + kBlockPixels - 1) / kBlockPixels;
  const View blocks =
      between.image({blocks_in_row * int{sizeof(Block) / kPixelBytes}, source.height});
  across<write_blocks>(source, blocks, columns, scratch);
  down_blocks(blocks, target, Pass(rows, blocks.stride, 0, scratch));
}

}  // namespace fastload

#endif

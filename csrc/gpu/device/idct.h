// From a JPEG's coefficients to its pixels, with the very results of libjpeg's accurate integer
// inverse DCT, its chroma interpolation and its colour conversion.
#pragma once

#include "gpu/device/threads.h"
#include "pixels/lanes.h"

namespace fastload::device {

// Loeffler, Ligtenberg and Moschytz's factoring, with 13 fractional bits. The sums are unsigned, so
// that they may wrap on a damaged block.
template <int kStride, int kShift>
void idct_pass(int* values, uint32_t offset) {
  const auto in = [&](int i) { return static_cast<uint32_t>(values[kStride * i]); };
  const uint32_t bias = (offset << kShift) + (1 << (kShift - 1));
  const uint32_t sum = (in(0) + in(4)) * 8192 + bias, difference = (in(0) - in(4)) * 8192 + bias;
  const uint32_t outer = in(2) * 10703 + in(6) * 4433, inner = in(2) * 4433 - in(6) * 10704;
  const uint32_t even[] = {sum + outer, difference + inner, difference - inner, sum - outer};
  const uint32_t all = (in(1) + in(3) + in(5) + in(7)) * 9633;
  const uint32_t ends = (in(1) + in(7)) * 7373, middles = (in(3) + in(5)) * 20995;
  const uint32_t from_3 = all - (in(3) + in(7)) * 16069, from_1 = all - (in(1) + in(5)) * 3196;
  const uint32_t odd[] = {in(1) * 12299 - ends + from_1, in(3) * 25172 - middles + from_3,
                          in(5) * 16819 - middles + from_1, in(7) * 2446 - ends + from_3};
  FASTLOAD_UNROLL
  for (int i = 0; i < 4; ++i) {
    values[kStride * i] = static_cast<int>(even[i] + odd[i]) >> kShift;
    values[kStride * (7 - i)] = static_cast<int>(even[i] - odd[i]) >> kShift;
  }
}

inline int to_level(int value) { return std::clamp(value, 0, 255); }

// The wanted MCUs' samples of one component. Luma comes first in memory, then Cb, then Cr.
struct Plane {
  Plane(const Scan& scan, uint64_t address, int component) {
    const int chroma_bytes = scan.mcus.width * scan.mcus.height * kBlockSize;
    const int before = component ? scan.luma_blocks() + component - 1 : 0;
    samples = pointer<uint8_t>(address) + before * chroma_bytes;
    stride = scan.mcus.width * kBlockSide * (component ? 1 : scan.luma_across);
  }

  uint8_t* row(int y) const { return samples + y * stride; }

  uint8_t* samples;
  int stride;
};

// A thread keeps its whole block in registers.
inline void inverse_dct(const Step& step, int tile) {
  const Scan& scan = *pointer<const Scan>(step.data);
  each_item(step, tile, [&](uint32_t item) {
    // Neighbouring threads take the same block of neighbouring MCUs, and so write side by side.
    const uint32_t width = scan.mcus.width, mcus = width * scan.mcus.height;
    const int block = item / mcus, mcu = item % mcus;
    const int component = std::max(0, block + 1 - scan.luma_blocks());
    using Row = Packed<int16_t, kBlockSide>;
    const Row* coded =
        pointer<const Row>(step.source.address) + (mcu * scan.blocks_in_mcu + block) * kBlockSide;
    constexpr auto kOrder = zigzag_order();
    int values[kBlockSize];
    FASTLOAD_UNROLL
    for (int i = 0; i < kBlockSide; ++i) {
      const Row row = coded[i], quantisers = scan.quantisers[component][i];
      FASTLOAD_UNROLL
      for (int j = 0; j < kBlockSide; ++j) {
        values[kOrder[kBlockSide * i + j]] = static_cast<int16_t>(row.of[j] * quantisers.of[j]);
      }
    }
    FASTLOAD_UNROLL
    for (int x = 0; x < kBlockSide; ++x) idct_pass<kBlockSide, 11>(values + x, 0);

    // Real images give up to about 4096 here. From twice that, libjpeg-turbo's 16-bit sums may
    // overflow, so only it knows its pixels.
    int magnitudes = 0;
    FASTLOAD_UNROLL
    for (int value : values) magnitudes |= std::abs(value);
    if (magnitudes >= 8192) refuse(step);

    const Plane plane(scan, step.target.address, component);
    int x = mcu % width, y = mcu / width;
    if (component == 0) {
      x = x * scan.luma_across + block % 2;
      y = y * scan.luma_down + block / 2;
    }
    FASTLOAD_UNROLL
    for (int i = 0; i < kBlockSide; ++i) {
      int* const line = values + kBlockSide * i;
      idct_pass<1, 18>(line, 128);
      Packed<uint8_t, kBlockSide> row;
      FASTLOAD_UNROLL
      for (int j = 0; j < kBlockSide; ++j) row.of[j] = static_cast<uint8_t>(to_level(line[j]));
      reinterpret_cast<decltype(row)*>(plane.row(y * kBlockSide + i))[x] = row;
    }
  });
}

using FourLevels = Packed<uint8_t, 4>;

inline FourLevels four_samples(const Plane& plane, int x, int y) {
  return *reinterpret_cast<const FourLevels*>(plane.row(y) + x);
}

// The chroma of four pixels. Each takes 3/4 of its nearest sample and 1/4 of the next, each way.
inline FourLevels four_chromas(const Scan& scan, const Plane& plane, int x, int y) {
  if (scan.luma_across == 1) return four_samples(plane, x, y);
  const bool is_420 = scan.luma_down == 2;
  const int nearer = is_420 ? y / 2 : y;
  const int farther = is_420 ? std::clamp(nearer + (y % 2 ? 1 : -1), 0, scan.chroma.height - 1) : y;
  int columns[4];
  FASTLOAD_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int column = std::clamp(x / 2 + i - 1, 0, scan.chroma.width - 1);
    columns[i] = 3 * plane.row(nearer)[column] + plane.row(farther)[column];
  }
  // Libjpeg's rounding alternates, so that it adds no bias.
  const int even = is_420 ? 8 : 4, odd = is_420 ? 7 : 8;
  const auto blend = [&](int own, int other, int rounding) {
    return static_cast<uint8_t>((3 * columns[own] + columns[other] + rounding) >> 4);
  };
  return {{blend(1, 0, even), blend(1, 2, odd), blend(2, 1, even), blend(2, 3, odd)}};
}

// JFIF's factors, with 16 fractional bits.
inline int to_rgb(int y, int cb, int cr) {
  const int luma = y * 65536 + 32768;
  cb -= 128;
  cr -= 128;
  return join(to_level((luma + 91881 * cr) >> 16), to_level((luma - 22554 * cb - 46802 * cr) >> 16),
              to_level((luma + 116130 * cb) >> 16));
}

inline void convert_to_rgb(const Step& step, int tile) {
  const Scan& scan = *pointer<const Scan>(step.data);
  const uint64_t planes = step.source.address;
  const Plane luma(scan, planes, 0), cb(scan, planes, 1), cr(scan, planes, 2);
  const uint32_t fours_in_row = step.target.width / 4;
  each_item(step, tile, [&](uint32_t item) {
    const int x = item % fours_in_row * 4, y = item / fours_in_row;
    const FourLevels greys = four_samples(luma, x, y), neutral{{128, 128, 128, 128}};
    const FourLevels blues = scan.components == 1 ? neutral : four_chromas(scan, cb, x, y);
    const FourLevels reds = scan.components == 1 ? neutral : four_chromas(scan, cr, x, y);
    Packed<int32_t, 4> pixels;
    FASTLOAD_UNROLL
    for (int i = 0; i < 4; ++i) pixels.of[i] = to_rgb(greys.of[i], blues.of[i], reds.of[i]);
    pointer<decltype(pixels)>(step.target.address)[item] = pixels;
  });
}

}  // namespace fastload::device

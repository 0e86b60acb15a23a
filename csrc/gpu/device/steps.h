// What the host tells the kernels. A sample is a chain of steps, each of which reads one image and
// writes another. One launch runs a step of every sample in the batch.
#pragma once

#include <cstdint>

#include "base/rect.h"
#include "jpeg/block.h"
#include "pixels/edit.h"
#include "pixels/patch.h"

namespace fastload::device {

constexpr int kThreads = 256;  // In a tile.

// In the order in which a sample meets them.
enum Kernel { kEntropyKernel, kIdctKernel, kRgbKernel, kResizeKernel, kEditKernel, kOutputKernel };
constexpr int kKernelCount = kOutputKernel + 1;
// The function that does a tile of each.
#define FASTLOAD_EACH_KERNEL(use) \
  use(decode_entropy) use(inverse_dct) use(convert_to_rgb) use(resize) use(edit) use(write_output)

// Beside each: what an item is, and what the step's `data` holds.
enum class Work : int {
  kEntropy,       // A tile's worth of restart intervals; a Scan.
  kIdct,          // A block; the Scan.
  kRgb,           // Four pixels; the Scan.
  kResizeAcross,  // Four pixels; taps.
  kResizeDown,
  kEdit,          // A pixel, as for all down to kOutput; an Edit.
  kEditByCounts,  // The same, but one tile does it all, since it must count the levels first.
  kPick,          // The fill, then a source column for each column, and a row for each row, or -1.
  kBlurAcross,    // A radius, then the weights.
  kBlurDown,
  kBoxAcross,  // A Box.
  kBoxDown,
  kFloatsDown,  // Taps with float weights.
  kFloatsAcross,
  kRound,
  kOutput,  // Four pixels; Elements.
  kOutputFractions,
  kCopy,   // A byte.
  kPaint,  // A Painting.
};

inline Kernel kernel_of(Work work) {
  if (work <= Work::kRgb) return static_cast<Kernel>(work);
  return work < Work::kEdit ? kResizeKernel : work < Work::kOutput ? kEditKernel : kOutputKernel;
}

inline int items_in_tile(Work work) {
  if (work == Work::kEntropy) return 1;
  if (work == Work::kCopy) return 64 * kThreads;
  if (work == Work::kEditByCounts) return 1 << 30;
  return work == Work::kIdct ? kThreads : 4 * kThreads;
}

// Values that are read or written in one go.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Packed {
  T of[kCount];
};

// Flipping an image or cropping it changes only these numbers.
struct Image {
  uint64_t address;
  int width, height;
  int x_step, y_step;  // In pixels, or for a finished sample in elements. Either may be negative.
};

struct alignas(16) Step {
  Work work;
  int items;
  Image source, target;
  uint64_t data;
  uint64_t refusal;  // An int, to be set if the CPU must make the sample instead.
  int first_tile;    // Among all those of its launch.
};

// A JPEG's scan, and the part of it that is wanted. After it, for each interval, comes the bit at
// which that starts, and then the bit at which the last one ends.
struct alignas(16) Scan {
  // Luma's DC and AC, then chroma's. Each has the number of codes of each length, then the symbols.
  uint8_t codes[4][kMaxCodeBits + 256];
  Packed<int16_t, kBlockSide> quantisers[3][kBlockSide];
  int components, blocks_in_mcu;
  int luma_across, luma_down;  // Blocks in an MCU.
  int mcu_columns;
  Rect mcus;    // Those that are wanted.
  Size chroma;  // Its samples from the corner of `mcus` to the image's edges, or to their own.
  // The restart intervals that hold the wanted MCUs. A scan without markers is one interval.
  int first_interval, intervals, mcus_in_interval;
  int threads_for_interval;

  int luma_blocks() const { return luma_across * luma_down; }
};

// How a finished sample is stored. After it comes each channel's value for each level.
struct alignas(16) Elements {
  int channels, bytes, channel_step;
};

struct Painting {
  Elements elements;
  Patch patch;
  uint64_t quantiles;
};

// Pillow's precision, as in pixels/taps.h. A resize's taps are the number of weights for an output,
// then each output's first source pixel, then each one's first weight, each one's second, and so
// on.
constexpr int kWeightBits = 22;

}  // namespace fastload::device

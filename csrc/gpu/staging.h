// Gets JPEGs ready for a decoder on the GPU: reads them, and makes the draws that the CPU would.
#pragma once

#include <cstdint>
#include <vector>

#include "batch/pool.h"

namespace fastload {

// Laid out as `STAGED` in fastload/_engines/dali/graph.py and `Sample` in nvjpeg/finish.cu.
struct StagedImage {
  uint64_t address;  // Of the JPEG's bytes.
  uint32_t length;   // 0 for a sample that is left to the CPU.
  Size size;
  Rect crop;
  Size resized;
  int32_t window_x;
  int32_t window_y;
  int16_t mirrored;
  int16_t cubic;
  Size chroma_block;  // The pixels that share one chroma sample; 0 by 0 for grey.
};
static_assert(sizeof(StagedImage) == 64);

// One batch's worth of JPEG bytes, valid until the next call.
class Staging {
 public:
  // Grey JPEGs take the JPEG hardware off its fast path, and under DALI so do subsampled ones.
  // A few hold up a whole batch, so up to a third of a batch's are left to the CPU.
  explicit Staging(bool avoids_subsampled) : avoids_subsampled_(avoids_subsampled) {}

  // Gives `count` images. Those from `for_gpu` on are left to the CPU, unread.
  std::vector<StagedImage> stage(const std::vector<Part>& parts, size_t count, size_t for_gpu,
                                 uint64_t key, uint64_t first_position);

 private:
  StagedImage stage_one(const Part& part, size_t row, Rng rng, Reader& reader);

  bool avoids_subsampled_;
  size_t slow_ones_to_leave_ = 0;
  Workspace workspace_;
  std::vector<uint8_t> bytes_;
  int64_t pixels_ = 0;
};

}  // namespace fastload

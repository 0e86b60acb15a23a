// Gets JPEGs ready for a decoder on the GPU: reads them, and makes the draws that the CPU would.
#pragma once

#include <cstdint>
#include <vector>

#include "pool.h"

namespace fastload {

// Laid out as `STAGED` in fastload/_engines/staging.py and `Sample` in nvjpeg/finish.cu.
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
  // `parts` may leave out places below `count`; those come back with a length of 0.
  std::vector<StagedImage> stage(const std::vector<Part>& parts, size_t count, uint64_t key,
                                 uint64_t first_position);

 private:
  StagedImage stage_one(const Part& part, size_t row, Rng rng, Reader& reader);

  Workspace workspace_;
  std::vector<uint8_t> bytes_;
  int64_t pixels_ = 0;
};

}  // namespace fastload

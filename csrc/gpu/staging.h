// Gets a batch's JPEGs ready for a decoder on the GPU: reads them, and draws each one's crop and
// flip just as the CPU would.
#pragma once

#include "batch/pool.h"
#include "gpu/device/structs.h"

namespace fastload {

// One batch's worth of JPEG bytes, valid until the next call.
class Staging {
 public:
  // Grey JPEGs take the JPEG hardware off its fast path, and under DALI so do subsampled ones.
  // Even a few slow the whole batch, so such images, up to a third of it, are left to the CPU.
  explicit Staging(bool avoids_subsampled) : avoids_subsampled_(avoids_subsampled) {}

  // Gives `count` images. Those from `for_gpu` on are left to the CPU, unread.
  std::vector<StagedImage> stage(const Batch& batch, size_t count, size_t for_gpu);

 private:
  StagedImage stage_one(const Part& part, size_t row, Rng rng, Reader& reader);

  bool avoids_subsampled_;
  size_t slow_ones_to_leave_ = 0;
  Workspace workspace_;
  std::vector<uint8_t> bytes_;
  int64_t pixels_ = 0;
};

}  // namespace fastload

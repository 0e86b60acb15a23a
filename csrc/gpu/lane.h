// Takes one batch at a time from its records to its tensor on the GPU: nvJPEG decodes what it can,
// the CPU pool makes the rest, and one kernel finishes them all.
#pragma once

#include <array>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "batch/pool.h"
#include "gpu/nvjpeg.h"
#include "gpu/staging.h"

namespace fastload {

// How fastload/_engines/nvjpeg/finish.cu is to write the batch. Laid out as its `Layout`.
struct GpuLayout {
  Size size;
  int channel_step;
  int pixel_step;
  std::array<float, 3> gain;
  std::array<float, 3> offset;
};

// The programs of `parts` must give interleaved RGB bytes.
struct GpuJob {
  std::vector<Part> parts;
  size_t count = 0;
  size_t for_gpu = 0;  // The places from here on are the CPU's share.
  uint64_t key = 0;
  uint64_t first_position = 0;
  void* kernel = nullptr;
  GpuLayout layout{};
  uint64_t target = 0;  // An address on the GPU.

  // Complete once the job is finished. Refused places hold anything.
  std::vector<int64_t> refused;
  std::array<int64_t, kStageCount> nanoseconds{};
  int64_t bytes_read = 0;
  std::string decode_failure;  // Why the CPU had to take the whole batch.
  std::string error;           // Why there is no batch.
  bool finished = false;
};

class GpuLane;

// What the lanes on one GPU share. It outlasts epochs, because a lane is slow to set up.
class Gpu {
 public:
  Gpu(int device, const std::string& nvjpeg_path, bool allow_hardware, int decodes_at_once);
  ~Gpu();

  int device() const { return device_; }
  bool uses_hardware() const { return nvjpeg_->uses_hardware(); }

  // The calling thread must be inside a ContextScope.
  void run(GpuJob& job, Pool& pool);

 private:
  friend class GpuLane;

  void decode(NvjpegBatch& batch, const cuda::Stream& stream);

  int device_;
  std::unique_ptr<Nvjpeg> nvjpeg_;
  std::mutex mutex_;
  std::condition_variable state_freed_;
  std::vector<NvjpegState> idle_states_;
  std::vector<std::unique_ptr<GpuLane>> idle_lanes_;
};

}  // namespace fastload

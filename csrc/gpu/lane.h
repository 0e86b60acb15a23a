// Takes a batch from its records to its tensor on the GPU: nvJPEG decodes what it can, the CPU pool
// makes the rest, and one kernel (device/finish.cu) finishes them all. A lane is the stream and the
// buffers for one batch in flight.
#pragma once

#include "gpu/nvjpeg.h"
#include "gpu/staging.h"

namespace fastload {

struct FinishKernel {
  void* function;
  BatchLayout layout;
};

// The programs of `parts` must give interleaved RGB bytes. Refused places may hold anything.
struct GpuJob : Batch {
  size_t count = 0;
  size_t for_gpu = 0;     // The places from here on are the CPU's share.
  uint64_t target = 0;    // An address on the GPU.
  FinishKernel kernel{};  // Set by the pool.

  std::string decode_failure{};  // Why the CPU had to take the whole batch.
  std::string error{};           // Why there is no batch.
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

// Batched decoding with libnvjpeg, which is loaded at run time. Errors are GpuError.
#pragma once

#include <string>
#include <vector>

#include "gpu/driver.h"

namespace fastload {

// Laid out as nvjpegImage_t. Interleaved RGB uses the first channel alone.
struct NvjpegImage {
  uint64_t channels[4];
  size_t pitches[4];
};

// A handle on the current GPU, which threads may share.
class Nvjpeg {
 public:
  // Uses the JPEG hardware if the card has it and `allow_hardware` is set, else CUDA kernels.
  Nvjpeg(const std::string& path, bool allow_hardware);

  bool uses_hardware() const { return uses_hardware_; }

 private:
  friend class NvjpegState;

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const;

  SharedLibrary library_;
  void* handle_ = nullptr;
  bool uses_hardware_ = false;
};

// Parallel arrays, as nvJPEG takes them.
struct NvjpegBatch {
  std::vector<const uint8_t*> jpegs;
  std::vector<size_t> lengths;
  std::vector<NvjpegImage> images;
};

// The buffers for one batched decode at a time.
class NvjpegState {
 public:
  // Returns once the pixels are there. One bad image fails them all.
  void decode(const Nvjpeg& nvjpeg, NvjpegBatch& batch, const cuda::Stream& stream);

 private:
  void* state_ = nullptr;
  size_t prepared_count_ = 0;
};

}  // namespace fastload

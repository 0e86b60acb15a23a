// Batched decoding with libnvjpeg, which is loaded at run time. Errors are GpuError.
#pragma once

#include "gpu/driver.h"
#include "platform/threads.h"

namespace fastload {

// Laid out as nvjpegImage_t. Interleaved RGB uses the first channel alone.
struct NvjpegImage {
  uint64_t channels[4];
  size_t pitches[4];
};

// Parallel arrays, as nvJPEG takes them.
struct NvjpegBatch {
  std::vector<const uint8_t*> jpegs;
  std::vector<size_t> lengths;
  std::vector<NvjpegImage> images;
};

// A handle on the current GPU, which threads may share.
class Nvjpeg {
 public:
  // Uses the JPEG hardware if the card has it and `allow_hardware` is set, else CUDA kernels.
  // Only a few decodes run at once, because nvJPEG burns a core while it waits for the hardware.
  Nvjpeg(const std::string& path, bool allow_hardware, int decodes_at_once)
      : library_(path, explain), states_(decodes_at_once) {
    uses_hardware_ =
        allow_hardware && library_.try_call("nvjpegCreateEx", kBackendHardware, kDefaultAllocator,
                                            kDefaultAllocator, kFlags, &handle_) == 0;
    if (uses_hardware_) return;
    library_.call("nvjpegCreateEx", kBackendCuda, kDefaultAllocator, kDefaultAllocator, kFlags,
                  &handle_);
  }

  bool uses_hardware() const { return uses_hardware_; }

  // Returns once the pixels are there. One bad image fails them all.
  void decode(NvjpegBatch& batch, const cuda::Stream& stream) {
    const auto state = states_.borrow();
    try {
      if (!state->handle) library_.call("nvjpegJpegStateCreate", handle_, &state->handle);
      if (state->prepared_count != batch.jpegs.size()) {
        library_.call("nvjpegDecodeBatchedInitialize", handle_, state->handle,
                      static_cast<int>(batch.jpegs.size()), 1, kOutputInterleavedRgb);
        state->prepared_count = batch.jpegs.size();
      }
      library_.call("nvjpegDecodeBatched", handle_, state->handle, batch.jpegs.data(),
                    batch.lengths.data(), batch.images.data(), stream.handle());
    } catch (const GpuError&) {
      // A failed decode leaves the state unusable.
      stream.wait();
      const State failed = std::exchange(*state, {});
      if (failed.handle) library_.call("nvjpegJpegStateDestroy", failed.handle);
      throw;
    }
    stream.wait();
  }

 private:
  static constexpr int kBackendCuda = 2;
  static constexpr int kBackendHardware = 3;
  static constexpr int kOutputInterleavedRgb = 5;
  // Not UPSAMPLING_WITH_INTERPOLATION, nor YUV output: either slows an H100 about fourfold.
  // The kernel that follows smooths the chroma instead.
  static constexpr unsigned kFlags = 0;
  static constexpr void* kDefaultAllocator = nullptr;

  // The buffers for one batched decode at a time.
  struct State {
    void* handle = nullptr;
    size_t prepared_count = 0;
  };

  static const char* explain(int status) {
    static constexpr const char* kMeanings[] = {"success",
                                                "not initialised",
                                                "invalid parameter",
                                                "bad JPEG",
                                                "JPEG not supported",
                                                "out of memory",
                                                "execution failed",
                                                "architecture mismatch",
                                                "internal error",
                                                "implementation not supported",
                                                "incomplete bitstream"};
    return static_cast<size_t>(status) < std::size(kMeanings) ? kMeanings[status] : nullptr;
  }

  SharedLibrary library_;
  Lender<State> states_;
  void* handle_ = nullptr;
  bool uses_hardware_ = false;
};

}  // namespace fastload

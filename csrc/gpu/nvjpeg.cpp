#include "gpu/nvjpeg.h"

#include <iterator>
#include <utility>

namespace fastload {
namespace {

constexpr int kBackendCuda = 2;
constexpr int kBackendHardware = 3;
constexpr int kOutputInterleavedRgb = 5;
// Not UPSAMPLING_WITH_INTERPOLATION, nor YUV output: either slows an H100 about fourfold.
// The kernel that follows smooths the chroma instead.
constexpr unsigned kFlags = 0;
constexpr void* kDefaultAllocator = nullptr;

constexpr const char* kStatuses[] = {"success",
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

}  // namespace

template <class... Arguments>
void Nvjpeg::call(const char* name, Arguments... arguments) const {
  if (const size_t status = library_.call(name, arguments...)) {
    throw GpuError(std::string(name) + ": " +
                   (status < std::size(kStatuses) ? kStatuses[status] : "unknown error"));
  }
}

Nvjpeg::Nvjpeg(const std::string& path, bool allow_hardware) : library_(path) {
  uses_hardware_ =
      allow_hardware && library_.call("nvjpegCreateEx", kBackendHardware, kDefaultAllocator,
                                      kDefaultAllocator, kFlags, &handle_) == 0;
  if (uses_hardware_) return;
  call("nvjpegCreateEx", kBackendCuda, kDefaultAllocator, kDefaultAllocator, kFlags, &handle_);
}

void NvjpegState::decode(const Nvjpeg& nvjpeg, NvjpegBatch& batch, const cuda::Stream& stream) {
  try {
    if (!state_) nvjpeg.call("nvjpegJpegStateCreate", nvjpeg.handle_, &state_);
    if (prepared_count_ != batch.jpegs.size()) {
      nvjpeg.call("nvjpegDecodeBatchedInitialize", nvjpeg.handle_, state_,
                  static_cast<int>(batch.jpegs.size()), 1, kOutputInterleavedRgb);
      prepared_count_ = batch.jpegs.size();
    }
    nvjpeg.call("nvjpegDecodeBatched", nvjpeg.handle_, state_, batch.jpegs.data(),
                batch.lengths.data(), batch.images.data(), stream.handle());
  } catch (const GpuError&) {
    // A failed decode leaves the state unusable.
    stream.wait();
    prepared_count_ = 0;
    if (state_) nvjpeg.call("nvjpegJpegStateDestroy", std::exchange(state_, nullptr));
    throw;
  }
  stream.wait();
}

}  // namespace fastload

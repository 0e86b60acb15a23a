// Runs the GPU's kernels on the host, one thread after another, so that they can be tested there.
#define FASTLOAD_ONE_LANE
#include "gpu/backend.h"
#include "gpu/device/edits.h"
#include "gpu/device/entropy.h"
#include "gpu/device/output.h"
#include "pixels/erased_patch.h"

namespace fastload {
namespace {

class HostQueue final : public Queue {
 public:
  void upload(uint64_t target, const void* source, size_t bytes) override {
    std::memcpy(device::pointer<void>(target), source, bytes);
  }

  void launch(device::Kernel kernel, int tiles, uint64_t steps, uint64_t step_of_tile) override {
#define FASTLOAD_NAME(function) device::function,
    constexpr void (*kFunctions[])(const device::Step&,
                                   int) = {FASTLOAD_EACH_KERNEL(FASTLOAD_NAME)};
    for (int tile = 0; tile < tiles; ++tile) {
      const int place = device::pointer<const int>(step_of_tile)[tile];
      const device::Step& step = device::pointer<const device::Step>(steps)[place];
      kFunctions[kernel](step, tile - step.first_tile);
    }
  }

#ifdef __SANITIZE_ADDRESS__
  void forbid(uint64_t address, size_t bytes) override {
    ASAN_POISON_MEMORY_REGION(device::pointer<void>(address), bytes);
    forbidden_.emplace_back(device::pointer<void>(address), bytes);
  }

  void wait() override {
    for (const auto& [address, bytes] : forbidden_) ASAN_UNPOISON_MEMORY_REGION(address, bytes);
    forbidden_.clear();
  }

 private:
  std::vector<std::pair<void*, size_t>> forbidden_;
#else
  void wait() override {}
#endif
};

class HostBackend final : public Backend {
 public:
  std::unique_ptr<Queue> open_queue() override { return std::make_unique<HostQueue>(); }

  uint64_t quantiles() const override {
    return reinterpret_cast<uintptr_t>(shared_quantiles().data());
  }

 private:
  uint8_t* allocate(size_t bytes) override {
    const std::lock_guard lock(mutex_);
    return blocks_.emplace_back(new uint8_t[bytes]).get();
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<uint8_t[]>> blocks_;
};

}  // namespace

std::shared_ptr<Backend> host_backend() { return std::make_shared<HostBackend>(); }

}  // namespace fastload

// Where the kernels of decode="cuda" run: on a GPU or, for tests, on the host.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "gpu/device/steps.h"

namespace fastload {

// Work that is done in order. Only wait() waits for it. One thread uses it at a time.
class Queue {
 public:
  virtual ~Queue() = default;
  // Later work waits for what this CUDA stream has been given so far.
  virtual void follow(uintptr_t /*stream*/) {}
  virtual void upload(uint64_t target, const void* source, size_t bytes) = 0;
  virtual void launch(device::Kernel kernel, int tiles, uint64_t steps, uint64_t step_of_tile) = 0;
  // Says that no kernel may touch these bytes, until the next wait(). Only a sanitizer checks.
  virtual void forbid(uint64_t /*address*/, size_t /*bytes*/) {}
  virtual void wait() = 0;
};

// Host memory that copies start from, and that kernels can write to.
struct HostBlock {
  std::unique_ptr<uint8_t, std::function<void(uint8_t*)>> data;
  size_t size = 0;
};

// One for each GPU. It outlasts epochs, since pinning memory is slow. Any thread may use it.
class Backend {
 public:
  virtual ~Backend() = default;

  // For the calling thread alone.
  virtual std::unique_ptr<Queue> open_queue() = 0;

  // Where `normal_quantiles()` lie.
  virtual uint64_t quantiles() const = 0;

  // A block of at least this size. Dropping it gives it back, for use again.
  HostBlock borrow(size_t bytes) {
    size_t size = kSmallestBlock;
    while (size < bytes) size *= 2;
    std::unique_lock lock(mutex_);
    std::vector<uint8_t*>& idle = idle_[size];
    uint8_t* data = idle.empty() ? nullptr : idle.back();
    if (data) idle.pop_back();
    lock.unlock();
    const auto give_back = [this, &idle](uint8_t* used) {
      const std::lock_guard held(mutex_);
      idle.push_back(used);
    };
    return {{data ? data : allocate(size), give_back}, size};
  }

 private:
  static constexpr size_t kSmallestBlock = 2 << 20;

  virtual uint8_t* allocate(size_t bytes) = 0;

  std::mutex mutex_;
  std::map<size_t, std::vector<uint8_t*>> idle_;
};

// `code` is gpu/device/kernels.cu, compiled. Throws GpuError.
std::shared_ptr<Backend> cuda_backend(int device, const void* code);
std::shared_ptr<Backend> host_backend();

}  // namespace fastload

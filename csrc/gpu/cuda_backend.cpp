// Runs the kernels on an NVIDIA GPU.
#include <array>

#include "gpu/backend.h"
#include "gpu/driver.h"
#include "pixels/erased_patch.h"
#include "platform/threads.h"

namespace fastload {
namespace {

using Functions = std::array<void*, device::kKernelCount>;

class CudaQueue final : public Queue {
 public:
  CudaQueue(int device, const Functions& functions, Lender<cuda::Stream>& streams)
      : context_(device), functions_(functions), stream_(streams.borrow()) {
    cuda::ignore_graph_captures();
  }

  void follow(uintptr_t stream) override { stream_->follow(stream); }

  void upload(uint64_t target, const void* source, size_t bytes) override {
    stream_->upload(target, source, bytes);
  }

  void launch(device::Kernel kernel, int tiles, uint64_t steps, uint64_t step_of_tile) override {
    void* arguments[] = {&steps, &step_of_tile};
    stream_->launch(functions_[kernel], tiles, device::kThreads, 1, arguments);
  }

  void wait() override { stream_->wait(); }

 private:
  const cuda::ContextScope context_;
  const Functions& functions_;
  Lender<cuda::Stream>::Loan stream_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, const void* code) : device_(device) {
    const cuda::ContextScope context(device);
    void* const module = cuda::load_module(code);
#define FASTLOAD_FIND(function) cuda::find_kernel(module, #function "_kernel"),
    functions_ = {FASTLOAD_EACH_KERNEL(FASTLOAD_FIND)};
    const std::vector<float>& values = shared_quantiles();
    const size_t bytes = values.size() * sizeof(float);
    quantiles_ = cuda::DeviceBuffer().reserve(bytes);
    const auto stream = streams_.borrow();
    stream->upload(quantiles_, values.data(), bytes);
    stream->wait();
  }

  std::unique_ptr<Queue> open_queue() override {
    return std::make_unique<CudaQueue>(device_, functions_, streams_);
  }

  uint64_t quantiles() const override { return quantiles_; }

 private:
  // Never freed, since that waits for the whole GPU.
  uint8_t* allocate(size_t bytes) override {
    const cuda::ContextScope context(device_);
    cuda::ignore_graph_captures();
    uint8_t* data = nullptr;
    cuda::driver().call("cuMemHostAlloc", &data, bytes, cuda::kMappedForKernels);
    return data;
  }

  const int device_;
  Functions functions_{};
  uint64_t quantiles_ = 0;
  Lender<cuda::Stream> streams_;
};

}  // namespace

std::shared_ptr<Backend> cuda_backend(int device, const void* code) {
  return std::make_shared<CudaBackend>(device, code);
}

}  // namespace fastload

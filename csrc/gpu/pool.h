// The thread pool that keeps several batches in flight on the GPU, one for each thread.
//
// As in batch/pool.h, the caller keeps a job's memory alive until wait() has returned true or the
// pool is gone. The threads never call Python, so the training loop never waits for the GIL.
#pragma once

#include <optional>

#include "gpu/lane.h"

namespace fastload {

// What the pools on one GPU share. It outlasts epochs, because a lane is slow to set up.
// Make it inside a ContextScope.
struct Gpu {
  int device;
  Nvjpeg nvjpeg;
  Lender<GpuLane> lanes{};
};

class GpuPool {
 public:
  GpuPool(std::shared_ptr<Gpu> gpu, int lanes, int cpu_threads, const FinishKernel& kernel)
      : gpu_(std::move(gpu)), kernel_(kernel), cpu_(cpu_threads) {
    threads_.start(lanes, [this](int thread) { serve(thread); });
  }

  void submit(std::shared_ptr<GpuJob> job) { threads_.submit(std::move(job)); }
  bool wait(const GpuJob& job, std::chrono::duration<double> timeout) {
    return threads_.wait(job, timeout);
  }

 private:
  void serve(int thread) {
    std::optional<cuda::ContextScope> context;
    while (const auto job = threads_.next(thread)) {
      try {
        if (!context) {
          context.emplace(gpu_->device);
          cuda::ignore_graph_captures();
        }
        gpu_->lanes.borrow()->run(*job, kernel_, gpu_->nvjpeg, cpu_);
      } catch (const std::exception& error) {
        job->error = error.what();
      }
      threads_.finish(*job);
    }
  }

  std::shared_ptr<Gpu> gpu_;
  FinishKernel kernel_;
  Pool cpu_;
  ThreadGroup<GpuJob> threads_;
};

}  // namespace fastload

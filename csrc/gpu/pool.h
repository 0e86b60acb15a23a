// The threads that keep several batches in flight on the GPU, one each.
//
// Ownership is as in pool.h: the caller keeps a job's target alive until wait() has returned true
// or the pool is gone. The threads never call Python, so the training loop never waits for the GIL.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "gpu/lane.h"

namespace fastload {

class GpuPool {
 public:
  GpuPool(std::shared_ptr<Gpu> gpu, int lanes, int cpu_threads);

  // Drops the jobs not yet begun and waits for the others.
  ~GpuPool();

  void submit(std::shared_ptr<GpuJob> job);
  bool wait(const GpuJob& job, std::chrono::duration<double> timeout);

 private:
  void stop();
  void serve();

  std::shared_ptr<Gpu> gpu_;
  Pool cpu_;
  std::mutex mutex_;
  std::condition_variable work_arrived_, job_finished_;
  std::deque<std::shared_ptr<GpuJob>> queue_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace fastload

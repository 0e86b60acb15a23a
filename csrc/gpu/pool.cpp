#include "gpu/pool.h"

#include <optional>

namespace fastload {

GpuPool::GpuPool(std::shared_ptr<Gpu> gpu, int lanes, int cpu_threads)
    : gpu_(std::move(gpu)), cpu_(cpu_threads) {
  try {
    for (int i = 0; i < lanes; ++i) threads_.emplace_back(&GpuPool::serve, this);
  } catch (...) {
    stop();
    throw;
  }
}

GpuPool::~GpuPool() { stop(); }

void GpuPool::stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_arrived_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void GpuPool::submit(std::shared_ptr<GpuJob> job) {
  {
    std::lock_guard lock(mutex_);
    queue_.push_back(std::move(job));
  }
  work_arrived_.notify_one();
}

bool GpuPool::wait(const GpuJob& job, std::chrono::duration<double> timeout) {
  std::unique_lock lock(mutex_);
  return job_finished_.wait_for(lock, timeout, [&] { return job.finished; });
}

void GpuPool::serve() {
  std::optional<cuda::ContextScope> context;
  std::unique_lock lock(mutex_);
  while (true) {
    work_arrived_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const std::shared_ptr<GpuJob> job = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      if (!context) {
        context.emplace(gpu_->device());
        cuda::ignore_graph_captures();
      }
      gpu_->run(*job, cpu_);
    } catch (const std::exception& error) {
      job->error = error.what();
    }
    lock.lock();
    job->finished = true;
    job_finished_.notify_all();
  }
}

}  // namespace fastload

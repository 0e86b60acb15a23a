// The thread pool that fills batches on the CPU.
//
// A job points into memory that it does not own: the batch, and any records in memory. The caller
// keeps those alive until wait() has returned true for that job or the pool is gone. The threads
// never call Python. They share out single samples, oldest job first, so with N threads the first
// batch takes 1/N of the time that one worker process would need.
#pragma once

#include "batch/program.h"
#include "platform/threads.h"

namespace fastload {

// The samples of a batch that come from one dataset, and so share a program.
struct Part : Records {
  std::shared_ptr<const Program> program;
  std::vector<int64_t> places;  // Where in the batch each record goes.
};

// A batch to make, on the CPU or the GPU, and the report on it.
struct Batch {
  std::vector<Part> parts;
  uint64_t key = 0;
  uint64_t first_position = 0;

  Rng rng_for(int64_t place) const { return {key, first_position + place}; }

  // Complete once wait() has returned true.
  std::vector<int64_t> refused{};  // The places left unfilled.
  std::array<int64_t, kStageCount> nanoseconds{};
  int64_t bytes_read = 0;
  bool finished = false;
};

struct Job : Batch {
  uint8_t* target = nullptr;
  Size size;

  // The pool's counts of the samples: all, those handed to a thread, and those done.
  size_t count = 0;
  std::atomic<size_t> begun{0};
  size_t done = 0;
};

class Pool {
 public:
  explicit Pool(int threads);

  void submit(std::shared_ptr<Job> job);
  bool wait(const Job& job, std::chrono::duration<double> timeout) {
    return threads_.wait(job, timeout);
  }

  // Parks all threads but the first `count`, or wakes them again.
  void set_active(int count) { threads_.set_active(std::max(1, count)); }

 private:
  void work_on(Job& job, Workspace& workspace, int thread);

  Reader reader_;
  std::mutex report_mutex_;
  ThreadGroup<Job> threads_;
};

}  // namespace fastload

// The threads that fill batches.
//
// Ownership: a job points into memory that it does not own, the batch and any records in memory.
// The caller keeps those alive until wait() has returned true for that job or the pool is gone.
// The threads never call Python. They share out single samples, oldest job first, so the first
// batch takes 1/N of the time that one worker process would need.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "batch/program.h"
#include "io/read_ahead.h"

namespace fastload {

// Samples that come from one dataset, and so share a program.
struct Part {
  std::shared_ptr<const Program> program;
  std::vector<std::string> files;
  std::vector<Record> records;
  std::vector<int64_t> places;  // Where in the batch each record goes.

  const std::string& path_of(const Record& record) const;
};

// One batch. The sample at place p draws from Rng(key, first_position + p).
struct Job {
  std::vector<Part> parts;
  uint8_t* target = nullptr;
  Size size;
  uint64_t key = 0;
  uint64_t first_position = 0;

  // Complete once wait() has returned true.
  std::vector<int64_t> refused;
  std::array<int64_t, kStageCount> nanoseconds{};
  int64_t bytes_read = 0;

 private:
  friend class Pool;
  size_t count_ = 0;
  size_t finished_ = 0;
  std::atomic<size_t> next_{0};
};

class Pool {
 public:
  explicit Pool(int threads);

  // Drops the work not yet begun and waits for the samples in hand.
  ~Pool();

  void submit(std::shared_ptr<Job> job);
  bool wait(const Job& job, std::chrono::duration<double> timeout);

  // Parks all threads but the first `count`, or wakes them again.
  void set_active(int count);

  void read_ahead(const Part& part, uint64_t first_position) {
    ahead_.request(part.files, part.records, first_position);
  }

 private:
  void stop();
  void serve(int thread);
  void work_on(Job& job, Workspace& workspace, int thread);
  bool may_work(int thread) const { return !stopping_ && thread < active_; }

  Reader reader_;
  ReadAhead ahead_;
  std::mutex mutex_;
  std::condition_variable work_arrived_, job_finished_, unparked_;
  std::deque<std::shared_ptr<Job>> queue_;
  std::atomic<bool> stopping_{false};
  std::atomic<int> active_;
  std::vector<std::thread> threads_;
};

}  // namespace fastload

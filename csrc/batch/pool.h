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

// A batch whose samples the threads of a pool share out.
struct SharedBatch : Batch {
  Size size;

  // The pool's counts of the samples: all, those handed to a thread, and those done.
  size_t count = 0;
  std::atomic<size_t> begun{0};
  size_t done = 0;
};

// Each thread has a `Make` of its own, and calls it with each sample and a way to open that.
template <class Job, class Make>
class SamplePool {
 public:
  using Next = std::function<void(std::shared_ptr<Job>)>;

  // A job whose samples are all done goes to `next`, or without that is finished.
  explicit SamplePool(int threads, Next next = {}) : next_(std::move(next)) {
    threads_.start(threads, [this](int thread) {
      name_this_thread("fastload");
      become_background_thread();
      Workspace workspace;
      Make make;
      const auto has_samples_left = [](const Job& job) { return job.begun < job.count; };
      while (auto job = threads_.next(thread, has_samples_left)) {
        if (work_on(*job, workspace, make, thread)) pass_on(std::move(job));
      }
    });
  }

  void submit(std::shared_ptr<Job> job) {
    for (const Part& part : job->parts) job->count += part.rows.size();
    if (job->count == 0) return pass_on(std::move(job));
    job->refused.reserve(job->count);  // So that a thread can note a refusal with no memory left.
    threads_.submit(std::move(job));
  }

  bool wait(const Job& job, std::chrono::duration<double> timeout) {
    return threads_.wait(job, timeout);
  }

  // Parks all threads but the first `count`, or wakes them again.
  void set_active(int count) { threads_.set_active(std::max(1, count)); }

 private:
  static std::pair<const Part&, size_t> find_sample(const Job& job, size_t number) {
    const Part* part = job.parts.data();
    for (; number >= part->rows.size(); ++part) number -= part->rows.size();
    return {*part, number};
  }

  void pass_on(std::shared_ptr<Job> job) { next_ ? next_(std::move(job)) : threads_.finish(*job); }

  // True if this thread did the job's last sample.
  bool work_on(Job& job, Workspace& workspace, Make& make, int thread) {
    auto& nanoseconds = workspace.canvas.clock.nanoseconds;
    nanoseconds = {};
    size_t done = 0, bytes_read = 0;
    for (size_t number; threads_.is_active(thread) && (number = job.begun++) < job.count; ++done) {
      const auto [part, row] = find_sample(job, number);
      try {
        size_t bytes = 0;
        const auto open = [&, &part = part, row = row]() -> Canvas& {
          bytes = workspace.open(reader_, part, row, part.program->max_pixels());
          return workspace.canvas;
        };
        make(job, *part.program, part.places[row], open);
        bytes_read += bytes;
      } catch (const std::exception&) {
        // The caller tries this sample again by itself, and reports whatever is wrong with it.
        std::lock_guard lock(report_mutex_);
        job.refused.push_back(part.places[row]);
      }
    }
    if (done == 0) return false;
    std::lock_guard lock(report_mutex_);
    for (int stage = 0; stage < kStageCount; ++stage) job.nanoseconds[stage] += nanoseconds[stage];
    job.bytes_read += static_cast<int64_t>(bytes_read);
    job.done += done;
    return job.done == job.count;
  }

  const Next next_;
  Reader reader_;
  std::mutex report_mutex_;
  ThreadGroup<Job> threads_;
};

struct Job : SharedBatch {
  uint8_t* target = nullptr;
};

struct WriteSample {
  template <class Open>
  void operator()(const Job& job, const Program& program, int64_t place, Open open) const {
    Canvas& canvas = open();
    program.transform(canvas, job.rng_for(place), job.size);
    program.write(canvas, job.target + place * program.sample_bytes(job.size));
  }
};

using Pool = SamplePool<Job, WriteSample>;

}  // namespace fastload

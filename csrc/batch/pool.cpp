#include "batch/pool.h"

#include <algorithm>
#include <utility>

#include "platform/threads.h"

namespace fastload {
namespace {

std::pair<const Part&, size_t> find_sample(const Job& job, size_t number) {
  const Part* part = job.parts.data();
  for (; number >= part->records.size(); ++part) number -= part->records.size();
  return {*part, number};
}

// Returns the number of bytes read.
size_t fill(const Job& job, const Part& part, size_t row, Reader& reader, Workspace& workspace) {
  const Program& program = *part.program;
  const Record& record = part.records[row];
  const int64_t place = part.places[row];
  const size_t bytes = workspace.open(reader, record, part.path_of(record), program.max_pixels());
  program.transform(workspace.canvas, Rng(job.key, job.first_position + place));
  if (workspace.canvas.size() != job.size) throw Refusal("the sample has another size");
  program.write(workspace.canvas, job.target + place * program.sample_bytes(job.size));
  return bytes;
}

}  // namespace

const std::string& Part::path_of(const Record& record) const {
  static const std::string kNone;
  return record.file < files.size() ? files[record.file] : kNone;
}

Pool::Pool(int threads) : active_(threads) {
  try {
    for (int i = 0; i < threads; ++i) threads_.emplace_back(&Pool::serve, this, i);
  } catch (...) {
    stop();
    throw;
  }
}

Pool::~Pool() { stop(); }

void Pool::stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_arrived_.notify_all();
  unparked_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Pool::submit(std::shared_ptr<Job> job) {
  for (const Part& part : job->parts) job->count_ += part.records.size();
  job->refused.reserve(job->count_);  // So that a thread can note a refusal with no memory left.
  {
    std::lock_guard lock(mutex_);
    queue_.push_back(std::move(job));
  }
  work_arrived_.notify_all();
}

bool Pool::wait(const Job& job, std::chrono::duration<double> timeout) {
  std::unique_lock lock(mutex_);
  return job_finished_.wait_for(lock, timeout, [&] { return job.finished_ == job.count_; });
}

void Pool::set_active(int count) {
  {
    std::lock_guard lock(mutex_);
    active_ = std::max(1, count);
  }
  unparked_.notify_all();
}

void Pool::serve(int thread) {
  become_background_thread();
  Workspace workspace;
  std::unique_lock lock(mutex_);
  while (true) {
    work_arrived_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    if (!may_work(thread)) {
      unparked_.wait(lock, [&] { return stopping_ || may_work(thread); });
      continue;
    }
    const std::shared_ptr<Job> job = queue_.front();
    ahead_.reached(job->first_position);
    lock.unlock();
    work_on(*job, workspace, thread);
    lock.lock();
    if (job->next_ >= job->count_ && !queue_.empty() && queue_.front() == job) queue_.pop_front();
  }
}

void Pool::work_on(Job& job, Workspace& workspace, int thread) {
  std::array<int64_t, kStageCount> nanoseconds{};
  size_t finished = 0, bytes_read = 0;
  for (size_t number; may_work(thread) && (number = job.next_++) < job.count_; ++finished) {
    const auto [part, row] = find_sample(job, number);
    try {
      bytes_read += fill(job, part, row, reader_, workspace);
    } catch (const std::exception&) {
      // The caller tries this sample again by itself, and reports whatever is wrong with it.
      std::lock_guard lock(mutex_);
      job.refused.push_back(part.places[row]);
    }
    for (int stage = 0; stage < kStageCount; ++stage) {
      nanoseconds[stage] += workspace.canvas.clock.nanoseconds[stage];
    }
  }
  if (finished == 0) return;
  std::lock_guard lock(mutex_);
  for (int stage = 0; stage < kStageCount; ++stage) job.nanoseconds[stage] += nanoseconds[stage];
  job.bytes_read += static_cast<int64_t>(bytes_read);
  job.finished_ += finished;
  if (job.finished_ == job.count_) job_finished_.notify_all();
}

}  // namespace fastload

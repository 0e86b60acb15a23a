#include "batch/pool.h"

namespace fastload {
namespace {

std::pair<const Part&, size_t> find_sample(const Job& job, size_t number) {
  const Part* part = job.parts.data();
  for (; number >= part->rows.size(); ++part) number -= part->rows.size();
  return {*part, number};
}

// Returns the number of bytes read.
size_t fill(const Job& job, const Part& part, size_t row, Reader& reader, Workspace& workspace) {
  const Program& program = *part.program;
  const int64_t place = part.places[row];
  const size_t bytes = workspace.open(reader, part, row, program.max_pixels());
  program.transform(workspace.canvas, job.rng_for(place));
  if (workspace.canvas.size() != job.size) throw Refusal("the sample has another size");
  program.write(workspace.canvas, job.target + place * program.sample_bytes(job.size));
  return bytes;
}

}  // namespace

Pool::Pool(int threads) {
  threads_.start(threads, [this](int thread) {
    name_this_thread("fastload");
    become_background_thread();
    Workspace workspace;
    const auto has_samples_left = [](const Job& job) { return job.begun < job.count; };
    while (auto job = threads_.next(thread, has_samples_left)) work_on(*job, workspace, thread);
  });
}

void Pool::submit(std::shared_ptr<Job> job) {
  for (const Part& part : job->parts) job->count += part.rows.size();
  if (job->count == 0) return threads_.finish(*job);
  job->refused.reserve(job->count);  // So that a thread can note a refusal with no memory left.
  threads_.submit(std::move(job));
}

void Pool::work_on(Job& job, Workspace& workspace, int thread) {
  std::array<int64_t, kStageCount> nanoseconds{};
  size_t done = 0, bytes_read = 0;
  for (size_t number; threads_.is_active(thread) && (number = job.begun++) < job.count; ++done) {
    const auto [part, row] = find_sample(job, number);
    try {
      bytes_read += fill(job, part, row, reader_, workspace);
    } catch (const std::exception&) {
      // The caller tries this sample again by itself, and reports whatever is wrong with it.
      std::lock_guard lock(report_mutex_);
      job.refused.push_back(part.places[row]);
    }
    for (int stage = 0; stage < kStageCount; ++stage) {
      nanoseconds[stage] += workspace.canvas.clock.nanoseconds[stage];
    }
  }
  if (done == 0) return;
  std::lock_guard lock(report_mutex_);
  for (int stage = 0; stage < kStageCount; ++stage) job.nanoseconds[stage] += nanoseconds[stage];
  job.bytes_read += static_cast<int64_t>(bytes_read);
  job.done += done;
  if (job.done == job.count) threads_.finish(job);
}

}  // namespace fastload

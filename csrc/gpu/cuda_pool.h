// The threads of decode="cuda". Several read, check and parse samples and make their draws. One
// launches each batch once all its samples are ready, and sleeps until the GPU has made it.
//
// As in batch/pool.h, the caller keeps a job's memory alive until wait() has returned true or the
// pool is gone. Jobs run on the GPU one at a time, so they may share a workspace.
#pragma once

#include <optional>

#include "gpu/launcher.h"
#include "gpu/recorder.h"

namespace fastload {

class CudaPool {
 public:
  explicit CudaPool(int threads)
      : recorders_(threads, [this](std::shared_ptr<CudaJob> job) { launcher_.submit(job); }) {
    launcher_.start(1, [this](int thread) { launch(thread); });
  }

  void submit(std::shared_ptr<CudaJob> job) { recorders_.submit(std::move(job)); }
  bool wait(const CudaJob& job, std::chrono::duration<double> timeout) {
    return launcher_.wait(job, timeout);
  }

 private:
  struct Recording {
    template <class Open>
    void operator()(CudaJob& job, const Program& program, int64_t place, Open open) {
      const StepRecorder::Options options{
          job.workspace_bytes, job.target + place * program.sample_bytes(job.size),
          job.backend->quantiles(), static_cast<size_t>(place) < job.for_cpu, job.size};
      Canvas& canvas = open();
      try {
        job.add(place, recorder.record(canvas, program, job.rng_for(place), options));
      } catch (const BetterOnCpu&) {
        job.add(place, recorder.make_on_cpu(open(), program, job.rng_for(place), options));
      }
      canvas.clock.charge(kWrite);
    }

    StepRecorder recorder;
  };

  void launch(int thread) {
    name_this_thread("fastload");
    std::shared_ptr<Backend> backend;
    std::optional<Launcher> launcher;
    while (const auto job = launcher_.next(thread)) {
      StageClock clock;
      clock.start();
      try {
        if (!launcher) launcher.emplace(*(backend = job->backend));
        if (job->error.empty()) launcher->run(*job);
      } catch (const std::exception& error) {
        job->error = error.what();
      }
      job->blocks.clear();
      clock.charge(kDecode);
      job->nanoseconds[kDecode] += clock.nanoseconds[kDecode];
      launcher_.finish(*job);
    }
  }

  // In this order, the threads that feed the launcher end before it does.
  ThreadGroup<CudaJob> launcher_;
  SamplePool<CudaJob, Recording> recorders_;
};

}  // namespace fastload

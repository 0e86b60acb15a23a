// Python's hold on an object that runs threads. It keeps each job's memory alive for as long as the
// threads may use it, and is safe to drop in a forked child.
#pragma once

#include "bindings/common.h"

namespace fastload {

template <class Threads>
class Owner {
 public:
  template <class... Arguments>
  explicit Owner(Arguments... arguments) : threads_(std::make_shared<Threads>(arguments...)) {}
  Owner(const Owner&) = delete;
  ~Owner() { close(); }

  template <class AnyJob>
  Shared<AnyJob> submit(std::shared_ptr<AnyJob> job, nb::object memory, const PyParts& parts) {
    const std::shared_ptr<Threads> threads = running();
    pending_[job] = {std::move(memory), parts};
    threads->submit(job);
    return {job};
  }

  // Gives the job's report followed by `more`, or nothing if the job is not finished in time.
  template <class AnyJob, class... More>
  auto wait(const std::shared_ptr<AnyJob>& job, double seconds, const More&... more) {
    const std::shared_ptr<Threads> threads = running();
    const auto report = [&] {
      return std::optional(std::tuple(job->refused, job->nanoseconds, job->bytes_read, more...));
    };
    const std::chrono::duration<double> timeout(seconds);
    if (!without_gil([&] { return threads->wait(*job, timeout); })) return decltype(report())();
    pending_.erase(job);
    return report();
  }

  void close() {
    // A forked child has the threads' memory but not the threads, so it can neither lock nor join.
    // It leaks a reference instead.
    if (process_id() != process_) new std::shared_ptr<Threads>(threads_);
    // A caller still inside wait() keeps the threads running, and they need the memory.
    const bool last_user = threads_.use_count() == 1;
    threads_.reset();
    if (last_user) pending_.clear();
  }

  std::shared_ptr<Threads> running() const {
    if (process_id() != process_) {
      throw std::runtime_error(
          "this iterator began before the process forked: call iter(loader) again in the child");
    }
    if (!threads_) throw std::runtime_error("the loader's threads have stopped");
    return threads_;
  }

 private:
  const int64_t process_ = process_id();
  std::map<std::shared_ptr<Batch>, std::pair<nb::object, PyParts>> pending_;
  std::shared_ptr<Threads> threads_;
};

}  // namespace fastload

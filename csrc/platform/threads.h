// A group of threads with their queue of jobs, and items that threads take turns with. Every thread
// of the core starts and stops here.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace fastload {

inline void name_this_thread([[maybe_unused]] const char* name) {
#ifdef __linux__
  pthread_setname_np(pthread_self(), name);
#endif
}

// Asks the scheduler never to make the training loop's threads wait for the calling one.
inline void become_background_thread() {
#ifdef __linux__
  // The first version of struct sched_attr, which older C libraries do not declare.
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_nanoseconds, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  if (attributes.policy != SCHED_OTHER) return;
  // Under SCHED_BATCH a thread preempts no other when it wakes, and from Linux 6.12 a waking thread
  // with a shorter slice preempts it. A higher nice value would cost our share of a busy machine.
  attributes.policy = SCHED_BATCH;
  attributes.slice_nanoseconds = 6'000'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
#endif
}

// Make it its owner's last member, so that the threads end before anything that they use.
template <class Job>
class ThreadGroup {
 public:
  // Drops the jobs not yet begun and waits for the threads.
  ~ThreadGroup() {
    set_active(0);
    job_arrived_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  // Starts threads until there are `count`. Each runs `serve(its number)`.
  template <class Serve>
  void start(int count, Serve serve) {
    std::lock_guard lock(mutex_);
    for (auto i = static_cast<int>(threads_.size()); i < count; ++i)
      threads_.emplace_back(serve, i);
  }

  // Parks all threads but the first `count`, or wakes them again. A count of 0 ends them all.
  void set_active(int count) {
    change(unparked_, [&] { active_ = count; });
  }
  bool is_active(int thread) const { return thread < active_; }

  void submit(std::shared_ptr<Job> job) {
    change(job_arrived_, [&] { queue_.push_back(std::move(job)); });
  }

  // Waits for the oldest job; null when the thread is to end. The job stays queued for as long as
  // `can_share(job)` holds, so that other threads may join in.
  template <class CanShare = bool (*)(const Job&)>
  std::shared_ptr<Job> next(int thread, CanShare can_share = [](const Job&) { return false; }) {
    std::unique_lock lock(mutex_);
    do {
      unparked_.wait(lock, [&] { return active_ == 0 || is_active(thread); });
      job_arrived_.wait(lock, [&] { return active_ == 0 || !queue_.empty(); });
      if (active_ == 0) return nullptr;
    } while (!is_active(thread));
    std::shared_ptr<Job> job = queue_.front();
    if (!can_share(*job)) queue_.pop_front();
    return job;
  }

  void finish(Job& job) {
    change(job_finished_, [&] { job.finished = true; });
  }

  // False if the job has not finished in time.
  bool wait(const Job& job, std::chrono::duration<double> timeout) {
    std::unique_lock lock(mutex_);
    return job_finished_.wait_for(lock, timeout, [&] { return job.finished; });
  }

 private:
  template <class Action>
  void change(std::condition_variable& waiters, Action action) {
    std::unique_lock lock(mutex_);
    action();
    lock.unlock();
    waiters.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable job_arrived_, job_finished_, unparked_;
  std::deque<std::shared_ptr<Job>> queue_;
  std::atomic<int> active_{std::numeric_limits<int>::max()};
  std::vector<std::thread> threads_;
};

// Lends each of its items to one thread at a time. It makes them as needed, up to `limit`.
template <class Item>
class Lender {
 public:
  Lender(size_t limit = std::numeric_limits<size_t>::max()) : limit_(limit) {}

  // The item goes back when this is dropped.
  using Loan = std::unique_ptr<Item, std::function<void(Item*)>>;

  // Waits for an item.
  Loan borrow() {
    const auto give_back = [this](Item* item) {
      std::lock_guard lock(mutex_);
      idle_.push_back(item);
      returned_.notify_one();
    };
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [&] { return !idle_.empty() || items_.size() < limit_; });
    if (idle_.empty()) idle_.push_back(&items_.emplace_back());
    Item* item = idle_.back();
    idle_.pop_back();
    return {item, give_back};
  }

 private:
  size_t limit_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::deque<Item> items_;  // Growing a deque moves no item.
  std::vector<Item*> idle_;
};

}  // namespace fastload

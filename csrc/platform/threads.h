// A group of threads with their queue of jobs, and items that threads take turns with. Every thread
// of the core starts and stops here.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace fastload {

void name_this_thread(const char* name);

// Asks the scheduler never to make the training loop's threads wait for the calling one.
void become_background_thread();

// It changes in a forked child, which has none of its parent's threads.
int64_t process_id();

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

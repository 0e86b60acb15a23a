#include "io/read_ahead.h"

#include <pthread.h>

#include <algorithm>
#include <tuple>

namespace fastload {
namespace {

// Advice returns at once, but opening a cold file does not, so a folder needs several threads.
constexpr size_t kThreads = 4;
constexpr size_t kExtentsPerRun = 32;
// Neighbours in a shard lie a page's rounding apart.
constexpr uint64_t kLongestGap = 16 << 10;

}  // namespace

ReadAhead::~ReadAhead() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  arrived_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ReadAhead::request(const std::vector<std::string>& files, std::vector<Record> records,
                        uint64_t position) {
  std::sort(records.begin(), records.end(), [](const Record& a, const Record& b) {
    return std::tie(a.file, a.offset) < std::tie(b.file, b.offset);
  });
  std::lock_guard lock(mutex_);
  Extent* last = nullptr;
  for (const Record& record : records) {
    if (record.is_in_memory() || record.file >= files.size()) continue;
    const Extent next = record.is_whole_file()
                            ? Extent{files[record.file], 0, 0}
                            : Extent{files[record.file], record.offset, record.length};
    if (last && last->path == next.path &&
        next.offset <= last->offset + last->length + kLongestGap) {
      last->length = std::max(last->length, next.offset + next.length - last->offset);
      continue;
    }
    if (!last || runs_.back().extents.size() == kExtentsPerRun) runs_.push_back({{}, position});
    last = &runs_.back().extents.emplace_back(next);
  }
  while (last && threads_.size() < kThreads) threads_.emplace_back(&ReadAhead::serve, this);
  arrived_.notify_all();
}

void ReadAhead::serve() {
#ifdef __linux__
  pthread_setname_np(pthread_self(), "fastload-ahead");
#endif
  std::unique_lock lock(mutex_);
  while (true) {
    arrived_.wait(lock, [&] { return stopping_ || !runs_.empty(); });
    if (stopping_) return;
    const Run run = std::move(runs_.front());
    runs_.pop_front();
    lock.unlock();
    for (const auto& [path, offset, length] : run.extents) {
      if (stopping_ || run.position < reached_) break;
      reader_.advise(path, offset, length);
    }
    lock.lock();
  }
}

}  // namespace fastload

// Asks the kernel to read records into the page cache before the decoding threads need them. Those
// threads make one read each at a time; this keeps a cold disk's queue deep, and sorted.
#pragma once

#include <algorithm>
#include <tuple>

#include "io/reader.h"
#include "platform/threads.h"

namespace fastload {

class ReadAhead {
 public:
  // For the batch at `position` in the epoch. The threads start at the first call.
  void request(Records records, uint64_t position) {
    std::sort(records.rows.begin(), records.rows.end(), [](const Record& a, const Record& b) {
      return std::tie(a.file, a.offset) < std::tie(b.file, b.offset);
    });
    std::vector<Job> jobs;
    Extent* last = nullptr;
    for (const Record& record : records.rows) {
      if (record.is_in_memory() || record.file >= records.files.size()) continue;
      const std::string& path = records.files[record.file];
      const Extent next =
          record.is_whole_file() ? Extent{path, 0, 0} : Extent{path, record.offset, record.length};
      if (last && last->path == path && next.offset <= last->offset + last->length + kLongestGap) {
        last->length = std::max(last->length, next.offset + next.length - last->offset);
        continue;
      }
      if (!last || jobs.back().extents.size() == kExtentsPerJob) jobs.push_back({{}, position});
      last = &jobs.back().extents.emplace_back(next);
    }
    for (Job& job : jobs) threads_.submit(std::make_shared<Job>(std::move(job)));
    if (last) threads_.start(kThreads, [this](int thread) { serve(thread); });
  }

  // Decoding has come this far, so earlier requests are of no more use.
  void reached(uint64_t position) { reached_ = position; }

 private:
  // A request returns at once, but opening a cold file does not, so a folder needs several threads.
  static constexpr int kThreads = 4;
  static constexpr size_t kExtentsPerJob = 32;
  // Neighbours in a shard are padded to whole pages, so records this close are asked for as one.
  static constexpr uint64_t kLongestGap = 16 << 10;

  struct Extent {
    std::string path;
    uint64_t offset, length;  // A length of 0 is a whole image file.
  };
  struct Job {
    std::vector<Extent> extents;
    uint64_t position;
  };

  void serve(int thread) {
    name_this_thread("fastload-ahead");
    while (const auto job = threads_.next(thread)) {
      for (const auto& [path, offset, length] : job->extents) {
        if (!threads_.is_active(thread) || job->position < reached_) break;
        reader_.advise(path, offset, length);
      }
    }
  }

  Reader reader_;
  std::atomic<uint64_t> reached_{0};
  ThreadGroup<Job> threads_;
};

}  // namespace fastload

// Asks the kernel for records before the decoding threads need them. Those threads make one read
// each at a time; this keeps a cold disk's queue deep, and sorted.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "io/reader.h"

namespace fastload {

class ReadAhead {
 public:
  ~ReadAhead();

  // For the batch at `position` in the epoch. The threads start at the first call.
  void request(const std::vector<std::string>& files, std::vector<Record> records,
               uint64_t position);

  // Decoding has come this far, so earlier requests are of no more use.
  void reached(uint64_t position) { reached_ = position; }

 private:
  struct Extent {
    std::string path;
    uint64_t offset, length;  // A length of 0 is a whole image file.
  };
  struct Run {
    std::vector<Extent> extents;
    uint64_t position;
  };

  void serve();

  Reader reader_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Run> runs_;
  std::atomic<uint64_t> reached_{0};
  std::atomic<bool> stopping_{false};
  std::vector<std::thread> threads_;
};

}  // namespace fastload

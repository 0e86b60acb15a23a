// Asks the kernel to read records into the page cache before the decoding threads need them. Those
// threads make one read each at a time; this keeps a cold disk's queue deep, and sorted.
#pragma once

#include "io/reader.h"
#include "platform/threads.h"

namespace fastload {

class ReadAhead {
 public:
  // For the batch at `position` in the epoch. The threads start at the first call.
  void request(Records records, uint64_t position);

  // Decoding has come this far, so earlier requests are of no more use.
  void reached(uint64_t position) { reached_ = position; }

 private:
  struct Extent {
    std::string path;
    uint64_t offset, length;  // A length of 0 is a whole image file.
  };
  struct Job {
    std::vector<Extent> extents;
    uint64_t position;
  };

  void serve(int thread);

  Reader reader_;
  std::atomic<uint64_t> reached_{0};
  ThreadGroup<Job> threads_;
};

}  // namespace fastload

// A file that is open for reading, at any position and on many threads at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace fastload {

class File {
 public:
  // The path is as Python's `os.fsencode` gives it. Throws Refusal, and never waits for a pipe.
  explicit File(const std::string& path);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  // Throws Refusal unless it is a regular file.
  uint64_t size() const;

  // False unless all of the range was read.
  bool read(uint64_t offset, size_t length, uint8_t* data) const;

  // Gets a range into the system's cache. It may return before that is done.
  void advise(uint64_t offset, uint64_t length) const;

 private:
  intptr_t handle_;
};

// How many files this process may have open.
uint64_t open_file_limit();

}  // namespace fastload

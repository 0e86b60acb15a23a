// Reads a record's bytes, and checks them. It maps no file, since that crashes if the file is cut.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/image.h"
#include "platform/file.h"

namespace fastload {

// Laid out as `ROW` in fastload/_storage/records.py, which says what each kind means.
struct Record {
  enum Kind : uint32_t { kFile, kEncoded, kRaw, kMemory, kPlanes, kColourFile, kJpegFile };
  // As `file`: the record's bytes are at the address in `offset`, and have been checked.
  static constexpr uint32_t kNoFile = 0xFFFFFFFF;

  uint64_t offset;
  uint32_t length;
  uint32_t checksum;
  uint32_t file;
  uint32_t width;
  uint32_t height;
  uint32_t kind;

  bool is_whole_file() const { return kind == kFile || kind == kColourFile || kind == kJpegFile; }
  bool is_in_memory() const { return kind == kMemory || kind == kPlanes; }
};
static_assert(sizeof(Record) == 32);

// Records and the files that they name, as `Records` in the same Python module.
struct Records {
  std::vector<std::string> files;
  std::vector<Record> rows;
};

// Keeps a bounded number of shards open. One reader may serve many threads.
class Reader {
 public:
  Reader();

  // The bytes lie in `buffer`, or where they already were for a record in memory.
  // Throws Refusal if they cannot be read or fail their checksum.
  Bytes read(const Record& record, const std::vector<std::string>& files, Buffer& buffer);

  // Starts the kernel reading part of a shard, or with a length of 0 a whole image file.
  void advise(const std::string& path, uint64_t offset, uint64_t length) noexcept;

 private:
  std::shared_ptr<File> open_shard(const std::string& path);

  size_t max_open_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<File>> shards_;
};

}  // namespace fastload

#include "reader.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "crc32c.h"

namespace fastload {
namespace {

// Larger files go to Pillow, which looks at the header before it reads the rest.
constexpr size_t kMaxFileBytes = size_t{256} << 20;

// Most descriptors belong to the training program.
size_t descriptor_allowance() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return 16;
  return static_cast<size_t>(std::clamp<rlim_t>(limit.rlim_cur / 8, 1, 1024));
}

}  // namespace

class Reader::File {
 public:
  // O_NONBLOCK, or opening a FIFO with an image's name would never return.
  explicit File(const std::string& path)
      : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ < 0) throw Refusal("cannot open the file");
  }
  ~File() { ::close(descriptor_); }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  size_t size() const {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
      throw Refusal("not a regular file");
    }
    return static_cast<size_t>(status.st_size);
  }

  Bytes read(uint64_t offset, size_t length, Buffer& buffer) const {
    if (length > kMaxFileBytes) throw Refusal("the file is too large");
    uint8_t* data = buffer.reserve(length);
    for (size_t done = 0; done < length;) {
      const ssize_t count =
          pread(descriptor_, data + done, length - done, static_cast<off_t>(offset + done));
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) throw Refusal("the read came up short");
      done += static_cast<size_t>(count);
    }
    return {data, length};
  }

 private:
  int descriptor_;
};

Reader::Reader() : max_open_(descriptor_allowance()) {}

std::shared_ptr<Reader::File> Reader::open_shard(const std::string& path) {
  {
    std::lock_guard lock(mutex_);
    if (auto found = shards_.find(path); found != shards_.end()) return found->second;
  }
  auto file = std::make_shared<File>(path);  // Unlocked: on network storage this takes a while.
  std::lock_guard lock(mutex_);
  // Shuffled reads have no pattern to exploit, so any victim will do.
  if (shards_.size() >= max_open_) shards_.erase(shards_.begin());
  shards_.emplace(path, file);
  return file;
}

Bytes Reader::read(const Record& record, const std::string& path, Buffer& buffer) {
  if (record.kind == Record::kMemory) {
    return {reinterpret_cast<const uint8_t*>(record.offset), record.length};
  }
  if (record.kind == Record::kFile) {
    const File file(path);
    return file.read(0, file.size(), buffer);
  }
  const Bytes bytes = open_shard(path)->read(record.offset, record.length, buffer);
  if (crc32c(bytes.data, bytes.size) != record.checksum) throw Refusal("checksum mismatch");
  return bytes;
}

}  // namespace fastload

#include "io/reader.h"

#include <algorithm>

#include "io/crc32c.h"

namespace fastload {
namespace {

// Larger files go to Pillow, which looks at the header before it reads the rest.
constexpr size_t kMaxFileBytes = size_t{256} << 20;

Bytes read_range(const File& file, uint64_t offset, uint64_t length, Buffer& buffer) {
  if (length > kMaxFileBytes) throw Refusal("the file is too large");
  uint8_t* data = buffer.reserve(length);
  if (!file.read(offset, length, data)) throw Refusal("the read came up short");
  return {data, length};
}

bool is_jpeg(Bytes bytes) {
  return bytes.size >= 2 && bytes.data[0] == 0xFF && bytes.data[1] == 0xD8;
}

// Whether a JPEG's frame header, if it can be found, declares three components.
bool is_colour_jpeg(Bytes bytes) {
  const uint8_t* data = bytes.data;
  for (size_t at = 2; at + 9 < bytes.size && data[at] == 0xFF;) {
    if (data[at + 1] >= 0xC0 && data[at + 1] <= 0xC2) return data[at + 9] == 3;
    at += data[at + 1] == 0xFF ? 1 : 2 + (data[at + 2] << 8 | data[at + 3]);
  }
  return false;
}

Bytes interleave(Bytes planes, Buffer& buffer) {
  uint8_t* pixels = buffer.reserve(planes.size);
  const size_t count = planes.size / 3;
  for (size_t i = 0; i < count; ++i) {
    for (size_t c = 0; c < 3; ++c) pixels[3 * i + c] = planes.data[c * count + i];
  }
  return {pixels, planes.size};
}

}  // namespace

// Most of the files that a process may have open are left for the training program.
Reader::Reader() : max_open_(std::clamp<uint64_t>(open_file_limit() / 8, 1, 1024)) {}

std::shared_ptr<File> Reader::open_shard(const std::string& path) {
  {
    std::lock_guard lock(mutex_);
    if (auto found = shards_.find(path); found != shards_.end()) return found->second;
  }
  auto file = std::make_shared<File>(path);  // Unlocked: on network storage this takes a while.
  std::lock_guard lock(mutex_);
  // Shuffled reads have no pattern to exploit, so it does not matter which is closed.
  if (shards_.size() >= max_open_) shards_.erase(shards_.begin());
  shards_.emplace(path, file);
  return file;
}

Bytes Reader::read(const Record& record, const std::vector<std::string>& files, Buffer& buffer) {
  if (record.is_in_memory()) {
    const Bytes bytes{reinterpret_cast<const uint8_t*>(record.offset), record.length};
    return record.kind == Record::kPlanes ? interleave(bytes, buffer) : bytes;
  }
  if (record.file == Record::kNoFile) {  // Copied, since callers count on finding it in `buffer`.
    uint8_t* data = buffer.reserve(record.length);
    std::copy_n(reinterpret_cast<const uint8_t*>(record.offset), record.length, data);
    return {data, record.length};
  }
  if (record.file >= files.size()) throw Refusal("cannot open the file");
  const std::string& path = files[record.file];
  if (record.is_whole_file()) {
    const File file(path);
    const Bytes bytes = read_range(file, 0, file.size(), buffer);
    if (record.kind != Record::kFile && !is_jpeg(bytes)) throw Refusal("not a JPEG");
    if (record.kind == Record::kColourFile && !is_colour_jpeg(bytes)) {
      throw Refusal("not a colour JPEG");
    }
    return bytes;
  }
  const Bytes bytes = read_range(*open_shard(path), record.offset, record.length, buffer);
  if (crc32c(bytes.data, bytes.size) != record.checksum) throw Refusal("checksum mismatch");
  return bytes;
}

void Reader::advise(const std::string& path, uint64_t offset, uint64_t length) noexcept {
  try {
    if (length > 0)
      return open_shard(path)->advise(offset, std::min<uint64_t>(length, kMaxFileBytes));
    const File file(path);
    file.advise(0, std::min<uint64_t>(file.size(), kMaxFileBytes));
  } catch (const std::exception&) {  // The read itself will report it.
  }
}

}  // namespace fastload

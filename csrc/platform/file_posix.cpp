// `File` on every system but Windows.
#ifndef _WIN32

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/image.h"
#include "platform/file.h"

namespace fastload {

// O_NONBLOCK, or opening a FIFO with an image's name would never return.
File::File(const std::string& path)
    : handle_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (handle_ < 0) throw Refusal("cannot open the file");
}

File::~File() { ::close(static_cast<int>(handle_)); }

uint64_t File::size() const {
  struct stat status{};
  if (fstat(static_cast<int>(handle_), &status) != 0 || !S_ISREG(status.st_mode)) {
    throw Refusal("not a regular file");
  }
  return static_cast<uint64_t>(status.st_size);
}

bool File::read(uint64_t offset, size_t length, uint8_t* data) const {
  for (size_t done = 0; done < length;) {
    const ssize_t count = pread(static_cast<int>(handle_), data + done, length - done,
                                static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += static_cast<size_t>(count);
  }
  return true;
}

void File::advise([[maybe_unused]] uint64_t offset, [[maybe_unused]] uint64_t length) const {
#ifdef POSIX_FADV_WILLNEED
  // Linux cuts each call down to the device's read-ahead size, which may be this small.
  constexpr uint64_t kStep = 128 << 10;
  for (uint64_t done = 0; done < length; done += kStep) {
    posix_fadvise(static_cast<int>(handle_), static_cast<off_t>(offset + done),
                  static_cast<off_t>(std::min(kStep, length - done)), POSIX_FADV_WILLNEED);
  }
#endif
}

uint64_t open_file_limit() {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : 128;
}

}  // namespace fastload

#endif

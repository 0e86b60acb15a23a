// The few calls that we make into NVIDIA's driver. It is loaded at run time, so building and
// importing need no CUDA.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace fastload {

struct GpuError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Never unloaded: that is not safe for a CUDA library.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& path);

  // Calls a C function that returns a status. The arguments must have its parameters' own types.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(find(name))(arguments...);
  }

 private:
  void* find(const char* name) const;

  void* handle_;
};

namespace cuda {

// The GPU's primary context, which torch uses too. It is current on this thread while this lives.
class ContextScope {
 public:
  explicit ContextScope(int device);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
};

// Lets this thread go on while another captures a CUDA graph.
void ignore_graph_captures();

void* load_kernel(const void* image, const char* name);

// Like the buffers below, a stream lasts as long as the process: at exit, the driver may be gone
// before any destructor runs.
class Stream {
 public:
  Stream();

  void* handle() const { return stream_; }
  void upload(uint64_t target, const void* source, size_t bytes) const;
  void launch(void* kernel, unsigned blocks, unsigned width, unsigned height,
              void** arguments) const;

  // Sleeps, where a stream's own wait would spin.
  void wait() const;

 private:
  void* stream_ = nullptr;
  void* event_ = nullptr;
};

// Memory that only grows. Growing loses the contents.
template <class Address>
class Memory {
 public:
  Address reserve(size_t bytes);

 private:
  Address address_{};
  size_t capacity_ = 0;
};
using DeviceBuffer = Memory<uint64_t>;
using PinnedBuffer = Memory<uint8_t*>;

}  // namespace cuda
}  // namespace fastload

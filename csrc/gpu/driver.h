// The few calls that we make into NVIDIA's driver. It is loaded at run time, so building and
// importing need no CUDA.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "platform/library.h"

namespace fastload {

struct GpuError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Never unloaded: that is not safe for a CUDA library.
class SharedLibrary {
 public:
  // `explain` gives the meaning of a status, or null if it has none.
  SharedLibrary(const std::string& path, const char* (*explain)(int status))
      : handle_(open_library(path)), explain_(explain) {
    if (!handle_) throw GpuError(library_error());
  }

  // Calls a C function that returns a status. The arguments must have its parameters' own types.
  template <class... Arguments>
  int try_call(const char* name, Arguments... arguments) const {
    void* function = find_symbol(handle_, name);
    if (!function) throw GpuError(std::string("the library has no ") + name);
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }

  // The same, but any status other than 0 is an error.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    if (const int status = try_call(name, arguments...)) {
      const char* meaning = explain_(status);
      throw GpuError(std::string(name) + ": " + (meaning ? meaning : "unknown error"));
    }
  }

 private:
  void* handle_;
  const char* (*explain_)(int status);
};

namespace cuda {

constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kEventBlockingWithoutTiming = 3;
constexpr unsigned kMappedForKernels = 2;
constexpr int kCaptureModeRelaxed = 2;
// Our kernels are tiny, and a whole batch waits for each. The driver clamps this to its highest.
constexpr int kHighestPriority = -100;

inline const SharedLibrary& driver() {
  static const SharedLibrary library(kCudaDriver, [](int status) {
    const char* meaning = nullptr;
    driver().try_call("cuGetErrorString", status, &meaning);
    return meaning;
  });
  return library;
}

// The GPU's primary context, which torch uses too. It is current on this thread while this lives.
class ContextScope {
 public:
  explicit ContextScope(int device) {
    int handle = 0;
    void* context = nullptr;
    driver().call("cuInit", 0u);
    driver().call("cuDeviceGet", &handle, device);
    driver().call("cuDevicePrimaryCtxRetain", &context, handle);
    driver().call("cuCtxPushCurrent_v2", context);
  }

  // The context stays retained, for the sake of the streams and buffers in it.
  ~ContextScope() {
    void* context = nullptr;
    driver().try_call("cuCtxPopCurrent_v2", &context);
  }

  ContextScope(const ContextScope&) = delete;
};

// Lets this thread go on while another captures a CUDA graph.
inline void ignore_graph_captures() {
  int mode = kCaptureModeRelaxed;
  driver().call("cuThreadExchangeStreamCaptureMode", &mode);
}

inline void* load_module(const void* code) {
  void* module = nullptr;
  driver().call("cuModuleLoadData", &module, code);
  return module;
}

inline void* find_kernel(void* module, const char* name) {
  void* kernel = nullptr;
  driver().call("cuModuleGetFunction", &kernel, module, name);
  return kernel;
}

// Like the buffers below, a stream lasts as long as the process: at exit, the driver may be gone
// before any destructor runs.
class Stream {
 public:
  Stream() {
    driver().call("cuStreamCreateWithPriority", &stream_, kStreamNonBlocking, kHighestPriority);
    driver().call("cuEventCreate", &event_, kEventBlockingWithoutTiming);
  }

  void* handle() const { return stream_; }

  void upload(uint64_t target, const void* source, size_t bytes) const {
    driver().call("cuMemcpyHtoDAsync_v2", target, source, bytes, stream_);
  }

  void launch(void* kernel, unsigned blocks, unsigned width, unsigned height,
              void** arguments) const {
    driver().call("cuLaunchKernel", kernel, blocks, 1u, 1u, width, height, 1u, 0u, stream_,
                  arguments, static_cast<void**>(nullptr));
  }

  // Later work here waits for what `other` has been given so far.
  void follow(uintptr_t other) const {
    driver().call("cuEventRecord", event_, reinterpret_cast<void*>(other));
    driver().call("cuStreamWaitEvent", stream_, event_, 0u);
  }

  // Sleeps, where a stream's own wait would spin.
  void wait() const {
    driver().call("cuEventRecord", event_, stream_);
    driver().call("cuEventSynchronize", event_);
  }

 private:
  void* stream_ = nullptr;
  void* event_ = nullptr;
};

// Memory that only grows. Growing loses the contents.
template <class Address>
class Memory {
 public:
  Address reserve(size_t bytes) {
    if (bytes <= capacity_) return address_;
    constexpr bool kIsPinned = std::is_pointer_v<Address>;
    constexpr const char* kFree = kIsPinned ? "cuMemFreeHost" : "cuMemFree_v2";
    if (std::exchange(capacity_, 0)) driver().call(kFree, address_);
    // Freeing waits for the whole GPU, so spare room keeps it rare.
    const size_t capacity = bytes + bytes / 3;
    kIsPinned ? driver().call("cuMemHostAlloc", &address_, capacity, 0u)
              : driver().call("cuMemAlloc_v2", &address_, capacity);
    capacity_ = capacity;
    return address_;
  }

 private:
  Address address_{};
  size_t capacity_ = 0;
};
using DeviceBuffer = Memory<uint64_t>;
using PinnedBuffer = Memory<uint8_t*>;

}  // namespace cuda
}  // namespace fastload

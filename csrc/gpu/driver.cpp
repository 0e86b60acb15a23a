#include "gpu/driver.h"

#include <dlfcn.h>

#include <utility>

namespace fastload {

SharedLibrary::SharedLibrary(const std::string& path)
    : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (!handle_) throw GpuError(dlerror());
}

void* SharedLibrary::find(const char* name) const {
  void* function = dlsym(handle_, name);
  if (!function) throw GpuError(std::string("the library has no ") + name);
  return function;
}

namespace cuda {
namespace {

constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kEventBlockingWithoutTiming = 3;
constexpr int kCaptureModeRelaxed = 2;
// Our kernels are tiny, and a whole batch waits for each. The driver clamps this to its highest.
constexpr int kHighestPriority = -100;

const SharedLibrary& driver() {
  static const SharedLibrary library("libcuda.so.1");
  return library;
}

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  if (const int status = driver().call(name, arguments...)) {
    const char* meaning = nullptr;
    driver().call("cuGetErrorString", status, &meaning);
    throw GpuError(std::string(name) + ": " + (meaning ? meaning : "unknown error"));
  }
}

// Freeing waits for the whole GPU, so it had better be rare.
size_t with_headroom(size_t bytes) { return bytes + bytes / 3; }

}  // namespace

ContextScope::ContextScope(int device) {
  int handle = 0;
  void* context = nullptr;
  call("cuInit", 0u);
  call("cuDeviceGet", &handle, device);
  call("cuDevicePrimaryCtxRetain", &context, handle);
  call("cuCtxPushCurrent_v2", context);
}

// The context stays retained, for the sake of the streams and buffers in it.
ContextScope::~ContextScope() {
  void* context = nullptr;
  driver().call("cuCtxPopCurrent_v2", &context);
}

void ignore_graph_captures() {
  int mode = kCaptureModeRelaxed;
  call("cuThreadExchangeStreamCaptureMode", &mode);
}

void* load_kernel(const void* image, const char* name) {
  void *module = nullptr, *kernel = nullptr;
  call("cuModuleLoadData", &module, image);
  call("cuModuleGetFunction", &kernel, module, name);
  return kernel;
}

Stream::Stream() {
  call("cuStreamCreateWithPriority", &stream_, kStreamNonBlocking, kHighestPriority);
  call("cuEventCreate", &event_, kEventBlockingWithoutTiming);
}

void Stream::upload(uint64_t target, const void* source, size_t bytes) const {
  call("cuMemcpyHtoDAsync_v2", target, source, bytes, stream_);
}

void Stream::launch(void* kernel, unsigned blocks, unsigned width, unsigned height,
                    void** arguments) const {
  call("cuLaunchKernel", kernel, blocks, 1u, 1u, width, height, 1u, 0u, stream_, arguments,
       static_cast<void**>(nullptr));
}

void Stream::wait() const {
  call("cuEventRecord", event_, stream_);
  call("cuEventSynchronize", event_);
}

uint64_t DeviceBuffer::reserve(size_t bytes) {
  if (bytes > capacity_) {
    if (std::exchange(capacity_, 0)) call("cuMemFree_v2", address_);
    call("cuMemAlloc_v2", &address_, with_headroom(bytes));
    capacity_ = with_headroom(bytes);
  }
  return address_;
}

uint8_t* PinnedBuffer::reserve(size_t bytes) {
  if (bytes > capacity_) {
    if (std::exchange(capacity_, 0)) call("cuMemFreeHost", address_);
    call("cuMemHostAlloc", &address_, with_headroom(bytes), 0u);
    capacity_ = with_headroom(bytes);
  }
  return static_cast<uint8_t*>(address_);
}

}  // namespace cuda
}  // namespace fastload

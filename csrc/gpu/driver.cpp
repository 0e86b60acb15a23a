#include "gpu/driver.h"

#include <dlfcn.h>

#include <type_traits>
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

template <class Address>
Address Memory<Address>::reserve(size_t bytes) {
  if (bytes <= capacity_) return address_;
  constexpr bool kIsPinned = std::is_pointer_v<Address>;
  if (std::exchange(capacity_, 0)) call(kIsPinned ? "cuMemFreeHost" : "cuMemFree_v2", address_);
  // Freeing waits for the whole GPU, so spare room keeps it rare.
  const size_t capacity = bytes + bytes / 3;
  kIsPinned ? call("cuMemHostAlloc", &address_, capacity, 0u)
            : call("cuMemAlloc_v2", &address_, capacity);
  capacity_ = capacity;
  return address_;
}
template class Memory<uint64_t>;
template class Memory<uint8_t*>;

}  // namespace cuda
}  // namespace fastload

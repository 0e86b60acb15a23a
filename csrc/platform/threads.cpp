#include "platform/threads.h"

#ifdef _WIN32
#include "platform/library.h"
#include "platform/win32.h"
#else
#include <unistd.h>
#endif
#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#endif

namespace fastload {

void name_this_thread([[maybe_unused]] const char* name) {
#if defined(__linux__)
  pthread_setname_np(pthread_self(), name);
#elif defined(_WIN32)
  // Windows Server 2016 has it only in this library, and MinGW's headers may lack it.
  static const auto describe = reinterpret_cast<HRESULT(WINAPI*)(HANDLE, PCWSTR)>(
      find_symbol(open_library("kernelbase.dll"), "SetThreadDescription"));
  if (describe) describe(GetCurrentThread(), widen(name).c_str());
#endif
}

void become_background_thread() {
#if defined(__linux__)
  // The first version of struct sched_attr, which older C libraries do not declare.
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_nanoseconds, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  if (attributes.policy != SCHED_OTHER) return;
  // Under SCHED_BATCH a thread preempts no other when it wakes, and from Linux 6.12 a waking thread
  // with a shorter slice preempts it. A higher nice value would cost our share of a busy machine.
  attributes.policy = SCHED_BATCH;
  attributes.slice_nanoseconds = 6'000'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
#elif defined(_WIN32)
  // Windows raises the priority of a thread that wakes. Without that, it preempts no other.
  SetThreadPriorityBoost(GetCurrentThread(), TRUE);
#endif
}

int64_t process_id() {
#ifdef _WIN32
  return GetCurrentProcessId();
#else
  return getpid();
#endif
}

}  // namespace fastload

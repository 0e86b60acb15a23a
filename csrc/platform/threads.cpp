#include "platform/threads.h"

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace fastload {

void name_this_thread([[maybe_unused]] const char* name) {
#ifdef __linux__
  pthread_setname_np(pthread_self(), name);
#endif
}

void become_background_thread() {
#ifdef __linux__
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
#endif
}

}  // namespace fastload

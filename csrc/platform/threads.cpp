#include "platform/threads.h"

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <cstdint>

namespace fastload {

#ifdef __linux__

void become_background_thread() {
  pthread_setname_np(pthread_self(), "fastload");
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
  // A batch thread does not preempt others when it wakes, and from Linux 6.12 a waking thread with
  // a shorter slice preempts it. Unlike a higher nice value, this keeps our share of a busy
  // machine.
  attributes.policy = SCHED_BATCH;
  attributes.slice_nanoseconds = 6'000'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

#else

void become_background_thread() {}

#endif

}  // namespace fastload

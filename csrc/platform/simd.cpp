#include "platform/simd.h"

#include <atomic>

namespace fastload {
namespace {

bool cpu_has_avx2() {
#ifdef FASTLOAD_X86
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

std::atomic<bool> avx2_in_use{cpu_has_avx2()};

}  // namespace

bool use_avx2() { return avx2_in_use.load(std::memory_order_relaxed); }

void allow_simd(bool allowed) { avx2_in_use = allowed && cpu_has_avx2(); }

}  // namespace fastload

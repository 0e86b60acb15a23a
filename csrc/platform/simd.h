// Chooses at run time between the AVX2 kernels and the portable ones, which give the same bytes.
#pragma once

#include <atomic>

#if defined(__x86_64__) && !defined(FASTLOAD_PORTABLE)
#define FASTLOAD_X86 1
#include <immintrin.h>
// Per function, not per file: inline library code compiled for AVX2 could otherwise be linked
// into the portable path.
#define FASTLOAD_AVX2 __attribute__((target("avx2,fma,bmi,bmi2")))
// Runs a statement if AVX2 is in use. Other builds drop it, so it may name x86 kernels.
#define FASTLOAD_IF_AVX2(...) \
  if (use_avx2()) __VA_ARGS__
#else
#define FASTLOAD_AVX2
#define FASTLOAD_IF_AVX2(...)
#endif

namespace fastload {

inline bool cpu_has_avx2() {
#ifdef FASTLOAD_X86
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

inline std::atomic<bool> avx2_in_use{cpu_has_avx2()};

inline bool use_avx2() { return avx2_in_use.load(std::memory_order_relaxed); }

inline const char* why_no_avx2() {
  if (use_avx2()) return "";
#ifdef FASTLOAD_X86
  return cpu_has_avx2() ? "they were turned off" : "the CPU lacks AVX2, FMA or BMI2";
#elif defined(__x86_64__)
  return "fastload was built with FASTLOAD_PORTABLE";
#else
  return "the CPU is not x86-64";
#endif
}

// Turns the AVX2 kernels off, or back on where the CPU has them.
inline void allow_simd(bool allowed) { avx2_in_use = allowed && cpu_has_avx2(); }

}  // namespace fastload

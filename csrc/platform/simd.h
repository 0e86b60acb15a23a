// Chooses at run time between the AVX2 kernels and the portable ones, which give the same bytes.
#pragma once

#include <array>
#include <atomic>

#if defined(__x86_64__) && !defined(FASTLOAD_PORTABLE)
#define FASTLOAD_X86 1
#include <immintrin.h>
#ifdef _MSC_VER
// Under clang-cl, <immintrin.h> leaves out whatever the whole file is not compiled for.
// clang-format off
#include <pmmintrin.h>
#include <tmmintrin.h>
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <bmiintrin.h>
#include <bmi2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
// clang-format on
#endif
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

// It asks the CPU itself, since clang-cl does not link the library behind __builtin_cpu_supports.
inline bool cpu_has_avx2() {
#ifdef FASTLOAD_X86
  const auto cpuid = [](unsigned leaf) {
    std::array<unsigned, 4> out{};
    __asm__("cpuid" : "=a"(out[0]), "=b"(out[1]), "=c"(out[2]), "=d"(out[3]) : "a"(leaf), "c"(0));
    return out;
  };
  constexpr unsigned kFmaXsaveAvx = 1 << 12 | 1 << 27 | 1 << 28;
  constexpr unsigned kBmiAvx2Bmi2 = 1 << 3 | 1 << 5 | 1 << 8;
  constexpr unsigned kVectorRegisters = 6;
  if (cpuid(0)[0] < 7 || (cpuid(1)[2] & kFmaXsaveAvx) != kFmaXsaveAvx) return false;
  unsigned saved = 0;  // The registers that the system saves when it switches threads.
  __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return (saved & kVectorRegisters) == kVectorRegisters &&
         (cpuid(7)[1] & kBmiAvx2Bmi2) == kBmiAvx2Bmi2;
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

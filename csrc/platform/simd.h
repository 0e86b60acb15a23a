// Run-time choice between the AVX2 kernels and their portable twins, which give the same bytes.
#pragma once

#if defined(__x86_64__) && !defined(FASTLOAD_PORTABLE)
#define FASTLOAD_X86 1
#include <immintrin.h>
// Per function, not per file: inline library code compiled for AVX2 could otherwise be linked
// into the portable path.
#define FASTLOAD_AVX2 __attribute__((target("avx2,fma,bmi,bmi2")))
#endif

namespace fastload {

bool use_avx2();

// Turns the AVX2 kernels off, or back on where the CPU has them.
void allow_simd(bool allowed);

}  // namespace fastload

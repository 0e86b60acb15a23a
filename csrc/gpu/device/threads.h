// How a kernel's threads work together. A tile is what one block of CUDA threads does. Compiled for
// the host, a tile's threads take turns, so that the same kernels can be tested without a GPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/device/steps.h"

namespace fastload::device {

#ifdef __CUDACC_RTC__

// One copy for all of a tile's threads.
#define FASTLOAD_SHARED __shared__
#define FASTLOAD_UNROLL _Pragma("unroll")

// Calls `work(thread)` on each thread. All have finished when it returns.
template <class Work>
void each_thread(Work work) {
  work(static_cast<int>(threadIdx.x));
  __syncthreads();
}

template <class Test>
bool any_thread(Test test) {
  return __syncthreads_or(test(static_cast<int>(threadIdx.x)));
}

// For a counter that several threads change at once.
template <class Number>
void add_to(Number& counter, Number more) {
  atomicAdd(&counter, more);
}

inline uint32_t big_endian(uint32_t word) { return __byte_perm(word, 0, 0x0123); }

// The 32 bits that start `bit % 32` into the two words.
inline uint32_t bits_from(uint32_t first, uint32_t second, uint32_t bit) {
  return __funnelshift_l(second, first, bit);
}

#else

#define FASTLOAD_SHARED
#define FASTLOAD_UNROLL

template <class Work>
void each_thread(Work work) {
  for (int thread = 0; thread < kThreads; ++thread) work(thread);
}

template <class Test>
bool any_thread(Test test) {
  bool any = false;
  each_thread([&](int thread) { any |= test(thread); });
  return any;
}

template <class Number>
void add_to(Number& counter, Number more) {
  counter += more;
}

inline uint32_t big_endian(uint32_t word) { return __builtin_bswap32(word); }

inline uint32_t bits_from(uint32_t first, uint32_t second, uint32_t bit) {
  return static_cast<uint32_t>((uint64_t{first} << 32 | second) << bit % 32 >> 32);
}

#endif

// A plain cast: NVRTC 13.0 can loop for ever on __cvta_global_to_generic.
template <class T>
T* pointer(uint64_t address) {
  return reinterpret_cast<T*>(address);
}

// Shares out the numbers from `first` up to `end` among the threads.
template <class Work>
void each_between(int first, int end, Work work) {
  each_thread([&](int thread) {
    for (int item = first + thread; item < end; item += kThreads) work(item);
  });
}

// Calls `work(item)` for this tile's share of the step's items.
template <class Work>
void each_item(const Step& step, int tile, Work work) {
  const int share = items_in_tile(step.work), first = tile * share;
  each_between(first, std::min(first + share, step.items), work);
}

// For a step whose items are its target's pixels. Calls `work(x, y)`.
template <class Work>
void each_pixel(const Step& step, int tile, Work work) {
  const uint32_t width = step.target.width;
  each_item(step, tile, [&](uint32_t item) {
    work(static_cast<int>(item % width), static_cast<int>(item / width));
  });
}

template <class Pixel = int32_t>
Pixel& at(const Image& image, int x, int y) {
  return pointer<Pixel>(image.address)[x * image.x_step + y * image.y_step];
}

// A pixel whose levels have fractions.
using FloatPixel = Packed<float, 4>;

// Sends the sample back to the CPU.
inline void refuse(const Step& step) { *pointer<int>(step.refusal) = 1; }

}  // namespace fastload::device

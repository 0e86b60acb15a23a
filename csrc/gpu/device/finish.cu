// The CUDA kernel that crops, resizes with antialiasing, flips, normalises and casts a decoded
// batch, with one thread for each output pixel. It follows nvJPEG. NVRTC compiles it at run time,
// with OUTPUT set to one of the types below.
#include "gpu/device/structs.h"

using namespace fastload;

typedef unsigned char uint8;
typedef float float32;
typedef double float64;

struct float16 {
  unsigned short bits;
  __device__ float16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
};

struct bfloat16 {
  unsigned short bits;
  __device__ bfloat16(float value) {
    const unsigned whole = __float_as_uint(value);
    bits = (whole + 0x7fff + ((whole >> 16) & 1)) >> 16;  // To the nearest, ties to even.
  }
};

// The source pixels under one output pixel, along one axis, by the rules of csrc/pixels/taps.cpp.
template <bool kCubic>
struct Span {
  int first, last;
  float centre, inverse_stretch;

  __device__ Span(int position, int from, int to) {
    const float step = __fdividef(from, to);
    const float stretch = fmaxf(step, 1.0f);
    const float radius = (kCubic ? 2.0f : 1.0f) * stretch;
    centre = (position + 0.5f) * step;
    inverse_stretch = __fdividef(1.0f, stretch);
    first = max(static_cast<int>(centre - radius + 0.5f), 0);
    last = min(static_cast<int>(centre + radius + 0.5f), from);
  }

  __device__ float weight(int source) const {
    const float x = fabsf((source + 0.5f - centre) * inverse_stretch);
    if (!kCubic) return fmaxf(0.0f, 1.0f - x);
    if (x < 1.0f) return (1.5f * x - 2.5f) * x * x + 1.0f;
    return x < 2.0f ? ((-0.5f * x + 2.5f) * x - 4.0f) * x + 2.0f : 0.0f;
  }
};

// Walks along a span that is one pixel longer at each end, with each weight also blurred 1:2:1.
template <bool kCubic>
struct BlurredWalk {
  const Span<kCubic>& span;
  int position;
  float before = 0.0f, own = 0.0f, after;

  __device__ BlurredWalk(const Span<kCubic>& whole)
      : span(whole), position(whole.first - 1), after(whole.weight(whole.first)) {}
  __device__ bool goes_on() const { return position <= span.last; }
  __device__ void step() {
    before = own;
    own = after;
    after = ++position + 1 < span.last ? span.weight(position + 1) : 0.0f;
  }
  __device__ float blurred() const { return 0.25f * (before + after) + 0.5f * own; }
};

__device__ const uint8* pixels_of(const StagedImage& sample) {
  return reinterpret_cast<const uint8*>(sample.address);
}

__device__ float luma(const float (&colour)[3]) {
  return 0.299f * colour[0] + 0.587f * colour[1] + 0.114f * colour[2];
}

// The JPEG hardware is fast only when it repeats each chroma sample, where libjpeg interpolates.
// A 1:2:1 blur of repeated samples is that interpolation, so colour is taken with blurred weights,
// and brightness with plain ones.
template <bool kCubic>
__device__ float add_with_smooth_chroma(const StagedImage& sample, const Span<kCubic>& columns,
                                        const Span<kCubic>& rows, float (&colour)[3]) {
  float total = 0.0f, sharp[3] = {0.0f, 0.0f, 0.0f};
  for (BlurredWalk<kCubic> row(rows); row.goes_on(); row.step()) {
    const float row_weight = sample.chroma_block.height > 1 ? row.blurred() : row.own;
    const int y = min(max(sample.crop.y + row.position, 0), sample.size.height - 1);
    for (BlurredWalk<kCubic> column(columns); column.goes_on(); column.step()) {
      const int x = min(max(sample.crop.x + column.position, 0), sample.size.width - 1);
      const uint8* pixel = pixels_of(sample) + y * sample.length + x * 3;
      const float plain = row.own * column.own, blurred = row_weight * column.blurred();
      total += plain;
      for (int c = 0; c < 3; ++c) {
        const float level = __ldg(pixel + c);
        sharp[c] += plain * level;
        colour[c] += blurred * level;
      }
    }
  }
  const float lost_detail = luma(sharp) - luma(colour);
  for (int c = 0; c < 3; ++c) colour[c] += lost_detail;
  return total;
}

// Adds up the weighted pixels, and returns the sum of the weights.
template <bool kCubic>
__device__ float add(const StagedImage& sample, const Span<kCubic>& columns,
                     const Span<kCubic>& rows, float (&colour)[3]) {
  float total = 0.0f;
#pragma unroll 1
  for (int row = rows.first; row < rows.last; ++row) {
    const float row_weight = rows.weight(row);
    const uint8* pixel = pixels_of(sample) + (sample.crop.y + row) * sample.length +
                         (sample.crop.x + columns.first) * 3;
#pragma unroll 1
    for (int column = columns.first; column < columns.last; ++column, pixel += 3) {
      const float weight = row_weight * columns.weight(column);
      total += weight;
      for (int c = 0; c < 3; ++c) colour[c] += weight * __ldg(pixel + c);
    }
  }
  return total;
}

template <bool kCubic>
__device__ void resample(const StagedImage& sample, int x, int y, float (&colour)[3]) {
  const Span<kCubic> columns(sample.window_x + x, sample.crop.width, sample.resized.width);
  const Span<kCubic> rows(sample.window_y + y, sample.crop.height, sample.resized.height);
  const float total = sample.chroma_block.width > 1
                          ? add_with_smooth_chroma(sample, columns, rows, colour)
                          : add(sample, columns, rows, colour);
  for (int c = 0; c < 3; ++c) colour[c] = __fdividef(colour[c], total);
}

extern "C" __global__ void finish(const StagedImage* samples, OUTPUT* batch,
                                  const BatchLayout layout) {
  // Consecutive blocks work on the same image, which keeps it in the cache.
  const int tiles_across = (layout.size.width + blockDim.x - 1) / blockDim.x;
  const int tiles = tiles_across * ((layout.size.height + blockDim.y - 1) / blockDim.y);
  const int number = blockIdx.x / tiles, tile = blockIdx.x % tiles;
  const int x = tile % tiles_across * blockDim.x + threadIdx.x;
  const int y = tile / tiles_across * blockDim.y + threadIdx.y;
  if (x >= layout.size.width || y >= layout.size.height) return;
  const StagedImage sample = samples[number];
  const int source_x = sample.mirrored ? layout.size.width - 1 - x : x;
  float colour[3] = {0.0f, 0.0f, 0.0f};
  if (sample.cubic) {
    resample<true>(sample, source_x, y, colour);
  } else {
    resample<false>(sample, source_x, y, colour);
  }
  OUTPUT* out = batch + 3ull * number * layout.size.width * layout.size.height +
                (y * layout.size.width + x) * layout.pixel_step;
  for (int c = 0; c < 3; ++c) {
    // Whole levels, as on the CPU.
    const float level = rintf(fminf(fmaxf(colour[c], 0.0f), 255.0f));
    out[c * layout.channel_step] = OUTPUT(level * layout.gain[c] + layout.offset[c]);
  }
}

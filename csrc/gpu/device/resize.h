// The passes of a resize. The host works out the taps, just as for the CPU.
#pragma once

#include "gpu/device/idct.h"

namespace fastload::device {

template <class Weight>
struct AxisTaps {
  AxisTaps(uint64_t address, int size)
      : count(*pointer<const int>(address)),
        outputs(size),
        starts(pointer<const int>(address) + 1),
        weights(pointer<const Weight>(address) + 1 + size) {}

  Weight weight(int output, int tap) const { return weights[tap * outputs + output]; }

  int count, outputs;
  const int* starts;
  const Weight* weights;
};

// A thread makes four pixels that share their taps. Neighbouring threads work along a row.
template <bool kIsAcross>
void resize_pass(const Step& step, int tile) {
  const Image source = step.source, target = step.target;
  const AxisTaps<int> taps(step.data, kIsAcross ? target.width : target.height);
  const int lines = kIsAcross ? target.height : target.width;
  const uint32_t quarter = (lines + 3) / 4, in_row = kIsAcross ? target.width : quarter;
  const int along = kIsAcross ? source.x_step : source.y_step;
  each_item(step, tile, [&](uint32_t item) {
    const int output = kIsAcross ? item % in_row : item / in_row;
    const int first_line = kIsAcross ? item / in_row : item % in_row;
    const int start = taps.starts[output];
    int line[4], sums[4][3];
    const int32_t* in[4];
    FASTLOAD_UNROLL
    for (int i = 0; i < 4; ++i) {
      line[i] = first_line + i * quarter;
      const int inside = std::min(line[i], lines - 1);
      in[i] = kIsAcross ? &at(source, start, inside) : &at(source, inside, start);
      sums[i][0] = sums[i][1] = sums[i][2] = 1 << (kWeightBits - 1);
    }
    for (int tap = 0; tap < taps.count; ++tap) {
      const int weight = taps.weight(output, tap);
      FASTLOAD_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int32_t pixel = in[i][tap * along];
        FASTLOAD_UNROLL
        for (int c = 0; c < 3; ++c) sums[i][c] += channel(pixel, c) * weight;
      }
    }
    FASTLOAD_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (line[i] >= lines) break;
      const auto level = [&](int c) { return to_level(sums[i][c] >> kWeightBits); };
      (kIsAcross ? at(target, output, line[i]) : at(target, line[i], output)) =
          join(level(0), level(1), level(2));
    }
  });
}

inline void resize(const Step& step, int tile) {
  if (step.work == Work::kResizeAcross) return resize_pass<true>(step, tile);
  resize_pass<false>(step, tile);
}

// Torch's resize on floats goes down, from levels, and then across.
template <bool kIsAcross>
void resize_floats(const Step& step, int tile) {
  const AxisTaps<float> taps(step.data, kIsAcross ? step.target.width : step.target.height);
  each_pixel(step, tile, [&](int x, int y) {
    const int output = kIsAcross ? x : y, start = taps.starts[output];
    FloatPixel sum{};
    for (int tap = 0; tap < taps.count; ++tap) {
      FASTLOAD_UNROLL
      for (int c = 0; c < 3; ++c) {
        const float level = kIsAcross ? at<FloatPixel>(step.source, start + tap, y).of[c]
                                      : levels(at(step.source, x, start + tap), c);
        sum.of[c] += taps.weight(output, tap) * level;
      }
    }
    at<FloatPixel>(step.target, x, y) = sum;
  });
}

inline void round_to_levels(const Step& step, int tile) {
  each_pixel(step, tile, [&](int x, int y) {
    const FloatPixel pixel = at<FloatPixel>(step.source, x, y);
    at(step.target, x, y) = from_channels([&](int c) { return rounded(pixel.of[c]); });
  });
}

}  // namespace fastload::device

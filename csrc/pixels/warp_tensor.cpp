// Torch's samplings on the CPU.
#include "pixels/padding.h"
#include "pixels/vectors.h"
#include "pixels/warp.h"
#include "pixels/warp_formulas.h"

namespace fastload {
namespace {

// Sampling reads a frame, a copy with a border this wide, and so checks no bounds.
constexpr int kFrame = 2;

Pairs gather_pairs(const uint8_t* base, Ints pixel_numbers) {
  using Longs = int64_t __attribute__((vector_size(32)));
  const auto pair = [&](int lane) {
    return load<int64_t>(base + std::ptrdiff_t{pixel_numbers[lane]} * kPixelBytes);
  };
  const auto a = reinterpret_cast<Ints>(Longs{pair(0), pair(1), pair(4), pair(5)});
  const auto b = reinterpret_cast<Ints>(Longs{pair(2), pair(3), pair(6), pair(7)});
  return {shuffle<0, 2, 8, 10, 4, 6, 12, 14>(a, b), shuffle<1, 3, 9, 11, 5, 7, 13, 15>(a, b)};
}

template <Sampling kSampling>
void sample_frame(View frame, View target, Grid grid, uint32_t fill) {
  const auto stride = static_cast<int>(frame.stride / kPixelBytes);
  const auto sample = [=](Floats x, Floats y) {
    return sample_as_torch(x, y, kSampling, fill, [=](Ints column, Ints row) {
      return gather_pairs(frame.data, (row + kFrame) * stride + column + kFrame);
    });
  };
  run_vectorised([=] {
    for (int row = 0; row < target.height; ++row) {
      for (int column = 0; column < target.width; column += kLanes) {
        store(pixels_of(target, row) + column, grid.at(lane_numbers() + column, row, sample));
      }
    }
  });
}

}  // namespace

void warp_tensor(View source, View target, const Affine& map, Sampling sampling, uint32_t fill,
                 Buffer& scratch) {
  change_pixels(source, [](Ints pixels) { return marked_inside(pixels); });
  const View frame = scratch.image({source.width + 2 * kFrame, source.height + 2 * kFrame});
  pad(source, frame, kFrame, kFrame, Border::kConstant, 0);
  const auto sample = sampling == Sampling::kTensorNearest ? sample_frame<Sampling::kTensorNearest>
                      : sampling == Sampling::kTensorBilinear
                          ? sample_frame<Sampling::kTensorBilinear>
                          : sample_frame<Sampling::kTensorBilinearFilled>;
  sample(frame, target, Grid(map, source.size(), target.size()), fill);
}

}  // namespace fastload

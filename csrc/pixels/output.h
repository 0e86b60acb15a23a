// The last stage: flips, converts and lays out a sample in one pass, straight into its batch.
#pragma once

#include <vector>

#include "base/image.h"
#include "platform/simd.h"

namespace fastload {

// How the elements of a finished sample lie in memory.
struct SampleLayout {
  int channels;
  int element_bytes;
  bool interleaved;  // Height x width x channels, else channels first.

  size_t bytes(Size size) const {
    return static_cast<size_t>(size.width) * size.height * channels * element_bytes;
  }

  // In elements: from one pixel to the next, and where channel `c` of row `y` begins.
  std::ptrdiff_t step() const { return interleaved ? channels : 1; }
  std::ptrdiff_t row_start(Size size, std::ptrdiff_t c, std::ptrdiff_t y) const {
    return y * size.width * step() + (interleaved ? c : c * size.width * size.height);
  }
};

// (level * scale - mean) * gain. Each factor is the sum of two floats, which lets a
// multiplication round as torch's division does.
struct Formula {
  float scale[2];
  float mean;
  float gain[2];
};

class Output {
 public:
  // `table` holds, for each channel, the 256 values that torch itself made of the 256 levels, so
  // any dtype comes out exact.
  Output(std::vector<uint8_t> table, int channels, bool interleaved);

  // Plain bytes.
  static Output identity(int channels, bool interleaved);

  // Offers the arithmetic behind a float32 table. It is quicker than looking values up, and is
  // used only if it gives the table bit for bit.
  void offer_formula(double scale, const std::vector<double>& mean, const std::vector<double>& std);

  const SampleLayout& layout() const { return layout_; }
  const std::vector<uint8_t>& table() const { return table_; }

  void write(View image, bool mirrored, uint8_t* target) const;

  // For levels with fractions, which need a float32 table that is a straight line.
  void write(FloatView image, bool mirrored, uint8_t* target) const;

 private:
  std::vector<uint8_t> table_;
  SampleLayout layout_;
  bool is_identity_;
  std::vector<Formula> formulas_;
};

// The common layouts in AVX2, for images at least this wide. They write nothing outside the sample.
constexpr int kMinVectorWidth = 16;
void write_float_planes_avx2(View image, bool mirrored, const std::vector<Formula>& formulas,
                             float* target);
FASTLOAD_AVX2 void write_float_rgb_avx2(View image, bool mirrored,
                                        const std::vector<Formula>& formulas, float* target);
FASTLOAD_AVX2 void write_byte_planes_avx2(View image, bool mirrored, int channels, uint8_t* target);
FASTLOAD_AVX2 void write_rgb_avx2(View image, bool mirrored, uint8_t* target);

}  // namespace fastload

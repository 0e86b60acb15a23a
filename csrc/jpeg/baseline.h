// Decodes part of a baseline JPEG without libjpeg, to the same pixels. It needs AVX2.
//
// One row of MCUs at a time goes from tokens to pixels, so that it stays in the cache throughout.
#pragma once

#include <optional>

#include "jpeg/block_reader.h"

namespace fastload {

class BaselineDecoder {
 public:
  // The view lies in `buffer`. Empty if the data is damaged or unusual: libjpeg then decides.
  std::optional<View> decode(const JpegHeader& header, Rect region, Buffer& buffer);

 private:
  // The latest rows of one component, for the columns being decoded.
  struct Plane {
    static constexpr int kRows = 32;

    uint8_t* data = nullptr;
    int16_t* blended = nullptr;  // For one row of subsampled chroma.
    std::ptrdiff_t stride = 0;
    Size size;  // Of the whole component.

    uint8_t* row(int y) const { return data + y % kRows * stride; }
  };

  void prepare(const JpegHeader& header, Rect region);
  FASTLOAD_AVX2 bool decode_mcu_row(int row);
  void extend_chroma(int row);
  void write_row(int y, int left, int width, uint8_t* out) const;

  JpegHeader header_;
  Rect mcus_;  // Those that the region needs.
  BlockReader reader_;
  Buffer samples_;
  std::array<Plane, 3> planes_;
  alignas(32) int16_t quantisers_[3][kBlockSize];
  alignas(64) int16_t blocks_[BlockReader::kMaxMcus * Automaton::kMaxBlocksInMcu * kBlockSize];
};

}  // namespace fastload

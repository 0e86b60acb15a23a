// Reads the header of the commonest kind of JPEG: baseline, 8 bits, one scan, and either grey or
// YCbCr at 4:4:4, 4:2:2 or 4:2:0. It accepts only headers in which libjpeg finds no error.
#pragma once

#include <array>
#include <optional>

#include "base/image.h"
#include "jpeg/block.h"

namespace fastload {

// libjpeg does not interpolate the chroma of narrower images.
constexpr int kMinInterpolatedWidth = 5;

// The pointers lead into the file.
struct JpegHeader {
  struct Component {
    const uint8_t* quantisers = nullptr;  // 64, in zigzag order.
    // A Huffman code is the number of codes of each length from 1 to 16, then their symbols.
    const uint8_t* dc_code = nullptr;
    const uint8_t* ac_code = nullptr;
  };

  Size size;
  int component_count = 0;
  std::array<Component, 3> components;
  // An MCU is the unit of the scan: this many luma blocks, then one block of Cb and one of Cr.
  Size luma_blocks;
  int restart_interval = 0;  // In MCUs; 0 if there are no restart markers.
  Bytes scan;                // To the end of the file.

  Size mcu_size() const {
    return {kBlockSide * luma_blocks.width, kBlockSide * luma_blocks.height};
  }
  Size chroma_size() const {
    return {(size.width - 1) / luma_blocks.width + 1, (size.height - 1) / luma_blocks.height + 1};
  }
  int mcu_columns() const { return (size.width - 1) / mcu_size().width + 1; }
  int mcu_rows() const { return (size.height - 1) / mcu_size().height + 1; }
  int mcu_count() const { return mcu_columns() * mcu_rows(); }
  int blocks_in_mcu() const { return luma_blocks.width * luma_blocks.height + component_count - 1; }

  int component_of(int block_in_mcu) const {
    const int component = block_in_mcu - luma_blocks.width * luma_blocks.height + 1;
    return component > 0 ? component : 0;
  }
};

// The MCUs that the pixels of `region` are made from.
Rect mcus_for(const JpegHeader& header, Rect region);

// Empty for anything else, whether it is damaged or only unusual.
std::optional<JpegHeader> read_baseline_header(Bytes file);

}  // namespace fastload

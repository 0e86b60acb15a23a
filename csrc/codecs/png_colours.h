// Turns a PNG's samples into the pixels of Pillow's convert("RGB"), which drops transparency.
#pragma once

#include "codecs/png_chunks.h"

namespace fastload {

// Sample `x` of a row with 1, 2, 4 or 8 bits to each.
inline int small_sample(const uint8_t* row, size_t x, int depth) {
  return row[x * depth / 8] >> (8 - depth - x * depth % 8) & ((1 << depth) - 1);
}

class PngColours {
 public:
  explicit PngColours(const PngHeader& header);

  // Converts `count` pixels, from column `first`. It may read one byte past them.
  // Throws Refusal for an index beyond the palette, whose colour differs between Pillow's releases.
  void convert(const uint8_t* row, int first, int count, uint32_t* out) const;

 private:
  int depth_, channels_;
  // For a palette or grey of up to 8 bits: each value's pixel, and how many values have one.
  uint32_t table_[256] = {};
  int table_size_ = 0;
};

}  // namespace fastload

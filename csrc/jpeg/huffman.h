// Entropy decoding for baseline JPEGs, in place of libjpeg-turbo's, on CPUs that cannot run
// BaselineDecoder.
//
// That is most of a decode's time, and half of it goes on blocks outside the crop, which must be
// walked through to reach it. This decoder has almost no branches, and crosses such blocks several
// symbols at a time. libjpeg-turbo still parses the file and turns coefficients into pixels.
#pragma once

#include <array>

#include "base/image.h"
#include "jpeg/huffman_tables.h"

namespace fastload {

class HuffmanDecoder {
 public:
  // False beside a version of libjpeg-turbo from which it never takes over.
  static bool suits_libjpeg();

  // Call after jpeg_start_decompress, on a plain baseline JPEG. Only pixel columns from `left` up
  // to `right` will be right. False, with nothing changed, if libjpeg-turbo should do the work.
  bool take_over(jpeg_decompress_struct& info, int left, int right);

  // False after an invalid code, or after reading past the end of the scan.
  bool is_sound() const { return !met_bad_code_ && bits_left() >= 0; }

  // Meaningful after the last row.
  bool used_all_data() const { return bits_left() < 8; }

 private:
  struct Bits {
    const uint8_t* next;
    uint64_t window;  // The coming bits, from the top.
    unsigned count;
  };

  struct Block {
    const HuffmanCode* dc;
    const HuffmanCode* ac;
    int component;
  };

  friend struct HuffmanLoops;

  bool unstuff(const uint8_t* scan, size_t size);
  int64_t bits_left() const { return 8 * (end_ - bits_.next) + (bits_.count & 63); }

  // Two for DC, then two for AC. Made on first use, being 100 KB.
  std::unique_ptr<std::array<HuffmanCode, 4>> codes_;
  Buffer data_;
  const uint8_t* end_ = nullptr;
  Bits bits_{};
  bool met_bad_code_ = false;
  std::array<Block, D_MAX_BLOCKS_IN_MCU> blocks_{};
  int block_count_ = 0;
  std::array<unsigned, 3> last_dc_{};
  int column_ = 0, columns_ = 0, first_wanted_ = 0, end_wanted_ = 0;
};

}  // namespace fastload

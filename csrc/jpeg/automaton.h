// An image's Huffman codes as one state machine, whose every step is the same few instructions:
// look up the next ten bits in the current table, emit a token, and move to the table named there.
// With no branch on the kind of symbol, vector lanes can take steps side by side.
#pragma once

#include <algorithm>
#include <array>

#include "jpeg/header.h"

namespace fastload {

// One coefficient. Steps that yield none emit a zero, at a place where that does no harm.
struct Token {
  static constexpr int kPositionBits = 14;
  static constexpr unsigned kPositionMask = (1 << kPositionBits) - 1;

  int16_t value;  // For a DC coefficient, the difference from the last one.
  // The low bits of the coefficient's position in the scan, and above them its component.
  uint16_t place;
};

// All that a decoder knows between two steps.
struct Cursor {
  uint32_t bit = 0;
  uint32_t position = 0;  // Of the next coefficient: 64 * block + its number in zigzag order.
  uint32_t table = 0;
  uint32_t block_in_mcu = 0;
};

class Automaton {
 public:
  static constexpr int kIndexBits = 10;
  // A longer code takes two steps. The first drops this many bits, so that the rest fit an index.
  static constexpr int kPrefixBits = kMaxCodeBits - kIndexBits;

  // The fields of an entry, from the bottom. First comes a mask for the value after the code.
  static constexpr int kTableShift = 16;    // The next table, unless the block ends.
  static constexpr int kAdvanceShift = 20;  // How many coefficients it moves on by.
  static constexpr int kBitsShift = 26;     // The length of code and value together.
  static constexpr uint32_t kTableMask = 15, kAdvanceMask = 63;
  // An invalid code has this length, which no lane's window can supply.
  static constexpr uint32_t kInvalidBits = 63;

  // False if the codes have values too wide for baseline JPEG, or need too many tables.
  bool build(const JpegHeader& header);

  const uint32_t* entries() const { return entries_.data(); }
  uint32_t block_after(uint32_t block_in_mcu) const { return blocks_after_[block_in_mcu]; }
  // This is also the number of the table for the block's DC coefficient.
  uint32_t component_of(uint32_t block_in_mcu) const { return components_[block_in_mcu]; }

  // At least 57 bits from that one on, at the top of a word.
  static uint64_t bits_at(const uint8_t* data, uint32_t bit) {
    return __builtin_bswap64(load<uint64_t>(data + bit / 8)) << bit % 8;
  }

  // False for an invalid code. `ahead` starts as bits_at() the cursor. It carries bits from step to
  // step, so that the look-up need not wait for them to be loaded.
  bool step(const uint8_t* data, Cursor& at, uint64_t& ahead, Token& token) const {
    const uint32_t entry = entries_[at.table << kIndexBits | ahead >> (64 - kIndexBits)];
    const uint64_t window = bits_at(data, at.bit);
    const uint32_t bits = entry >> kBitsShift, mask = entry & 0xffff;
    const uint32_t raw = window >> (64 - bits) & mask;
    const uint32_t block_end = (at.position | (kBlockSize - 1)) + 1;
    // As in libjpeg, a run that is too long puts its value at the block's last place.
    const uint32_t next =
        std::min(at.position + (entry >> kAdvanceShift & kAdvanceMask), block_end);
    const uint32_t written = std::max(next, at.position + 1) - 1;
    token = {static_cast<int16_t>(raw - (mask & -uint32_t{2 * raw < mask})),
             static_cast<uint16_t>((written & Token::kPositionMask) | component_of(at.block_in_mcu)
                                                                          << Token::kPositionBits)};
    ahead = window << bits;
    at.bit += bits;
    at.position = next;
    at.table = entry >> kTableShift & kTableMask;
    if (next == block_end) {
      at.block_in_mcu = block_after(at.block_in_mcu);
      at.table = component_of(at.block_in_mcu);
    }
    return bits != kInvalidBits;
  }

  static constexpr int kMaxBlocksInMcu = 6;

 private:
  bool build_table(uint32_t table, const uint8_t* code, uint32_t ac_table);
  uint32_t* table_at(uint32_t table) { return &entries_[table << kIndexBits]; }

  std::array<uint32_t, (kTableMask + 1) << kIndexBits> entries_;
  uint32_t table_count_ = 0;
  std::array<uint8_t, kMaxBlocksInMcu> blocks_after_{}, components_{};
};

}  // namespace fastload

// Tables from the next bits of a scan to its next symbol. Each tile builds its own, in shared
// memory.
#pragma once

#include "gpu/device/threads.h"

namespace fastload::device {

// What a symbol means: the bits that it and its value take, how many of those are the value's, and
// how many coefficients it moves on.
struct Symbol {
  // Moving on from 1 to 63 by these ends a block, in ranges of their own.
  static constexpr int kEndOfBlock = 128, kInvalid = 65;

  static uint32_t pack(int bits, int value_bits, int advance) {
    return bits | value_bits << 8 | advance << 16;
  }
  static bool ends_well(int coefficient) {
    return coefficient == kBlockSize || coefficient > kEndOfBlock;
  }

  int bits() const { return packed & 255; }
  int value_bits() const { return packed >> 8 & 255; }
  int advance() const { return packed >> 16; }

  // `window` starts with the symbol's code.
  int value(uint32_t window) const {
    const int range = (1 << value_bits()) - 1, raw = window >> (32 - bits()) & range;
    return 2 * raw > range ? raw : raw - range;
  }

  uint32_t packed;
};

// Long codes start with many ones. So a table goes by the first 9 bits, except after six ones,
// where it goes by all 16.
class HuffmanTables {
 public:
  static constexpr int kShortBits = 9, kDropped = kMaxCodeBits - kShortBits;
  static constexpr int kFirstLong = 0xfc00, kShortEntries = kFirstLong >> kDropped;
  static constexpr int kEntries = kShortEntries + 0x10000 - kFirstLong;

  void build(uint64_t scan_address) {
    const Scan& scan = *pointer<const Scan>(scan_address);
    each_between(0, 4, [&](int code) {
      if (code == 0) scan_ = scan_address;
      int end = 0, count = 0;
      for (int length = 1; length <= kMaxCodeBits; ++length) {
        const int here = scan.codes[code][length - 1], shift = kMaxCodeBits - length;
        firsts_[code][length - 1] = count - (end >> shift);
        ends_[code][length - 1] = end += here << shift;
        count += here;
      }
    });
    each_between(0, 4 * kEntries, [&](int index) {
      const int code = index / kEntries, entry = index % kEntries;
      const bool is_short = entry < kShortEntries;
      const int start = is_short ? entry << kDropped : entry - kShortEntries + kFirstLong;
      const bool is_known = !is_short || start < ends_[code][kShortBits - 1];
      entries_[index] = is_known ? search(code, start).packed : 0;
    });
  }

  // `table` is kEntries times the code's number.
  Symbol look_up(int table, uint32_t window) const {
    const int start = window >> 16;
    const Symbol symbol{
        entries_[table + std::max(start >> kDropped, start - kFirstLong + kShortEntries)]};
    return symbol.packed ? symbol : search(table / kEntries, start);
  }

 private:
  Symbol search(int code, int start) const {
    const int* const ends = ends_[code];
    if (start >= ends[kMaxCodeBits - 1]) return {Symbol::pack(1, 0, Symbol::kInvalid)};
    int shorter = 0;
    FASTLOAD_UNROLL
    for (int half = kMaxCodeBits / 2; half; half /= 2) {
      if (start >= ends[shorter + half - 1]) shorter += half;
    }
    const int number = firsts_[code][shorter] + (start >> (kMaxCodeBits - 1 - shorter));
    const int symbol = pointer<const Scan>(scan_)->codes[code][kMaxCodeBits + number];
    const int value_bits = symbol % 16, zeros = symbol / 16;
    const bool ends_block = code % 2 == 1 && value_bits == 0 && zeros < 15;
    return {Symbol::pack(shorter + 1 + value_bits, value_bits,
                         ends_block ? Symbol::kEndOfBlock : zeros + 1)};
  }

  uint32_t entries_[4 * kEntries];  // 0 where the first bits are not enough.
  // For each length: where its codes end, padded to 16 bits, and from a code to its symbol's
  // number.
  int ends_[4][kMaxCodeBits], firsts_[4][kMaxCodeBits];
  uint64_t scan_;
};

}  // namespace fastload::device

// Huffman-decodes a scan with many threads and no index (Weißenberger and Schmidt, 2021).
//
// Each thread takes a piece of the bits, and guesses that a block starts there. A wrong guess soon
// falls into step with the true codes, so most pieces end in the right state all the same. Each
// thread then starts again from its neighbour's end, until no start changes. Sums over the pieces
// give each one's first block and DC values, and a last pass writes the coefficients.
//
// Every symbol uses up a bit, and every round settles a piece, so it ends whatever the bytes.
// Anything that libjpeg would warn about, up to the last wanted block, refuses the sample.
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
    const bool ends_block = code >= 2 && value_bits == 0 && zeros < 15;
    return {Symbol::pack(shorter + 1 + value_bits, value_bits,
                         ends_block ? Symbol::kEndOfBlock : zeros + 1)};
  }

  uint32_t entries_[4 * kEntries];  // 0 where the first bits are not enough.
  // For each length: where its codes end, padded to 16 bits, and from a code to its symbol's
  // number.
  int ends_[4][kMaxCodeBits], firsts_[4][kMaxCodeBits];
  uint64_t scan_;
};

// Where decoding stands, between two symbols.
struct State {
  uint32_t bit;
  uint16_t block, coefficient;  // Within the MCU, and within the block.

  bool operator!=(const State& other) const {
    return bit != other.bit || block != other.block || coefficient != other.coefficient;
  }
};

// What a run of symbols adds up to. Only the low 16 bits of a DC value count.
struct alignas(16) Totals {
  uint32_t blocks, luma, cb, cr;

  Totals operator+(const Totals& other) const {
    return {blocks + other.blocks, luma + other.luma, cb + other.cb, cr + other.cr};
  }
};

// Takes the symbols of a counting pass.
struct Discard {
  void dc(uint32_t) {}
  void ac(int, Symbol, uint32_t) {}
  bool end_block(int, bool) { return true; }
};

// Decodes the symbols that start before `end`, or until `sink.end_block()` says to stop.
template <class Sink>
State decode(const Step& step, const HuffmanTables& tables, State from, uint32_t end,
             Totals& totals, Sink& sink) {
  const Scan& scan = *pointer<const Scan>(step.data);
  const int luma_blocks = scan.luma_across * scan.luma_down, blocks_in_mcu = scan.blocks_in_mcu;
  const int dc_choices = scan.dc_choices, ac_choices = scan.ac_choices;
  constexpr int kEntries = HuffmanTables::kEntries;
  const auto dc_table = [=](int block) { return (dc_choices >> block & 1) * kEntries; };
  const auto ac_table = [=](int block) { return (2 + (ac_choices >> block & 1)) * kEntries; };

  uint32_t bit = from.bit;
  int block = from.block, coefficient = from.coefficient;
  int table = coefficient ? ac_table(block) : dc_table(block);
  const uint32_t* words = pointer<const uint32_t>(step.source.address) + bit / 32 + 2;
  // One word ahead, so that no symbol waits for memory.
  uint32_t first = big_endian(words[-2]), second = big_endian(words[-1]), ahead = *words;
  while (bit < end) {
    const uint32_t window = bits_from(first, second, bit);
    const Symbol symbol = tables.look_up(table, window);
    if (bit % 32 + symbol.bits() >= 32) {
      first = second;
      second = big_endian(ahead);
      ahead = *++words;
    }
    bit += symbol.bits();
    if (coefficient == 0) {
      const uint32_t change = symbol.value(window);
      sink.dc(block < luma_blocks    ? totals.luma += change
              : block == luma_blocks ? totals.cb += change
                                     : totals.cr += change);
      table = ac_table(block);
    } else {
      sink.ac(coefficient + symbol.advance() - 1, symbol, window);
    }
    coefficient += symbol.advance();
    if (coefficient >= kBlockSize) {
      const bool ends_well = Symbol::ends_well(coefficient);
      coefficient = 0;
      block = block + 1 == blocks_in_mcu ? 0 : block + 1;
      table = dc_table(block);
      ++totals.blocks;
      if (!sink.end_block(block, ends_well)) break;
    }
  }
  return {bit, static_cast<uint16_t>(block), static_cast<uint16_t>(coefficient)};
}

// How many of the wanted MCUs come before this one.
inline int wanted_before(const Scan& scan, int mcu) {
  const int row = mcu / scan.mcu_columns - scan.mcus.y;
  const int column = mcu % scan.mcu_columns - scan.mcus.x;
  const bool is_among = row >= 0 && row < scan.mcus.height;
  return std::clamp(row, 0, scan.mcus.height) * scan.mcus.width +
         (is_among ? std::clamp(column, 0, scan.mcus.width) : 0);
}

// Stores the wanted blocks one after another, with their coefficients in the file's order.
class BlockWriter {
 public:
  // It starts `block` blocks into an MCU, and takes `count` blocks at most.
  BlockWriter(const Step& step, int mcu, int block, int count) : left_(count) {
    const Scan& scan = *pointer<const Scan>(step.data);
    columns_ = scan.mcu_columns;
    width_ = scan.mcus.width;
    // Counted from the first wanted MCU, and wrapping there.
    const int from_corner = mcu - scan.mcus.y * columns_ - scan.mcus.x;
    column_ = from_corner < 0 ? from_corner : from_corner % columns_;
    out_ = pointer<int16_t>(step.target.address) +
           (wanted_before(scan, mcu) * scan.blocks_in_mcu + (is_wanted() ? block : 0)) * kBlockSize;
  }

  void dc(uint32_t value) {
    if (is_wanted()) *out_ = static_cast<int16_t>(value);
  }

  void ac(int place, Symbol symbol, uint32_t window) {
    if (is_wanted() && place < kBlockSize) out_[place] = static_cast<int16_t>(symbol.value(window));
  }

  bool end_block(int next_block, bool ends_well) {
    is_sound_ &= ends_well;
    if (is_wanted()) out_ += kBlockSize;
    if (next_block == 0 && ++column_ == columns_) column_ = 0;
    return --left_ > 0;
  }

  bool is_sound() const { return is_sound_; }
  bool is_full() const { return left_ == 0; }

 private:
  bool is_wanted() const { return static_cast<uint32_t>(column_) < width_; }

  int16_t* out_;
  int left_, columns_, column_;
  uint32_t width_;
  bool is_sound_ = true;
};

// One thread's piece of an interval. A thread without one has no bits and no MCUs.
struct Piece {
  Piece(const Step& step, int tile, int thread) {
    const Scan& scan = *pointer<const Scan>(step.data);
    const int threads = scan.threads_for_interval, in_tile = kThreads / threads;
    const int interval = tile * in_tile + thread / threads;
    if (thread / threads >= in_tile || interval >= scan.intervals) return;
    const uint32_t* bounds = pointer<const uint32_t>(step.data + sizeof scan) + interval;
    const uint32_t share = (bounds[1] - bounds[0] + threads - 1) / threads;
    number = thread % threads;
    is_last = number == threads - 1;
    interval_end = bounds[1];
    start = std::min(bounds[0] + number * share, interval_end);
    end = std::min(start + share, interval_end);
    first_mcu = (scan.first_interval + interval) * scan.mcus_in_interval;
    const Rect mcus = scan.mcus;
    const int end_mcu = (mcus.y + mcus.height - 1) * scan.mcu_columns + mcus.x + mcus.width;
    blocks = std::min(scan.mcus_in_interval, end_mcu - first_mcu) * scan.blocks_in_mcu;
  }

  int number = 0;  // Within the interval.
  bool is_last = false;
  uint32_t start = 0, end = 0, interval_end = 0;
  int first_mcu = 0;
  uint32_t blocks = 0;  // Those of the interval that must be read.
};

inline void clear_blocks(const Step& step, int tile) {
  const Scan& scan = *pointer<const Scan>(step.data);
  const auto eighths_before = [&](int some_tile) {
    const int interval =
        std::min(some_tile * (kThreads / scan.threads_for_interval), scan.intervals);
    const int mcu = (scan.first_interval + interval) * scan.mcus_in_interval;
    return wanted_before(scan, mcu) * scan.blocks_in_mcu * kBlockSide;
  };
  auto* const rows = pointer<Packed<int16_t, kBlockSide>>(step.target.address);
  each_between(eighths_before(tile), eighths_before(tile + 1), [&](int row) { rows[row] = {}; });
}

inline void decode_entropy(const Step& step, int tile) {
  FASTLOAD_SHARED HuffmanTables tables;
  FASTLOAD_SHARED State starts[kThreads], ends[kThreads];
  FASTLOAD_SHARED Totals sums[2][kThreads];
  FASTLOAD_SHARED uint32_t limits[kThreads];
  FASTLOAD_SHARED int numbers[kThreads];
  FASTLOAD_SHARED bool is_stale[kThreads];
  const Scan& scan = *pointer<const Scan>(step.data);
  tables.build(step.data);
  each_thread([&](int thread) {
    const Piece piece(step, tile, thread);
    starts[thread] = {piece.start, 0, 0};
    limits[thread] = piece.end;
    numbers[thread] = piece.number;
    is_stale[thread] = true;
  });

  do {
    each_thread([&](int thread) {
      if (!is_stale[thread]) return;
      Totals totals{};
      Discard discard;
      ends[thread] = decode(step, tables, starts[thread], limits[thread], totals, discard);
      sums[0][thread] = totals;
    });
  } while (any_thread([&](int thread) {
    is_stale[thread] = numbers[thread] > 0 && starts[thread] != ends[thread - 1];
    if (is_stale[thread]) starts[thread] = ends[thread - 1];
    return is_stale[thread];
  }));

  int latest = 0;
  for (int reach = 1; reach < scan.threads_for_interval; reach *= 2, latest = 1 - latest) {
    each_thread([&](int thread) {
      const Totals* own = &sums[latest][thread];
      sums[1 - latest][thread] = numbers[thread] >= reach ? *own + own[-reach] : *own;
    });
  }

  clear_blocks(step, tile);
  each_thread([&](int thread) {
    const Piece piece(step, tile, thread);
    Totals totals = piece.number > 0 ? sums[latest][thread - 1] : Totals{};
    if (totals.blocks >= piece.blocks) return;
    BlockWriter writer(step, piece.first_mcu + totals.blocks / scan.blocks_in_mcu,
                       starts[thread].block, piece.blocks - totals.blocks);
    const State end = decode(step, tables, starts[thread], piece.end, totals, writer);
    const bool runs_short = end.bit > piece.interval_end || (piece.is_last && !writer.is_full());
    if (runs_short || !writer.is_sound()) refuse(step);
  });
}

}  // namespace fastload::device

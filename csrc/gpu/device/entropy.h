// Huffman-decodes a scan with many threads and no index (Weißenberger and Schmidt, 2021).
//
// Each thread takes a piece of the bits, and guesses that a block starts there. A wrong guess soon
// falls into step with the true codes, so most pieces end in the right state all the same. Each
// thread then starts again from its neighbour's end, until no start changes. A sum over the pieces
// gives each one's first block, and a last pass writes the coefficients. A DC value is coded as a
// change from the one before, so a second sum gives what each piece must add to its own.
//
// Every symbol uses up a bit, and every round settles a piece, so it ends whatever the bytes.
// Anything that libjpeg would warn about, up to the last wanted block, refuses the sample.
#pragma once

#include "gpu/device/huffman.h"

namespace fastload::device {

// Where decoding stands, between two symbols.
struct State {
  uint32_t bit;
  uint16_t block, coefficient;  // Within the MCU, and within the block.

  bool operator!=(const State& other) const {
    return bit != other.bit || block != other.block || coefficient != other.coefficient;
  }
};

// Takes the symbols of a pass that only counts blocks.
struct BlockCounter {
  void take(int, Symbol, uint32_t) {}
  bool end_block(int, bool) {
    ++blocks;
    return true;
  }

  uint32_t blocks = 0;
};

// Decodes the symbols that start before `end`, or until `sink.end_block()` says to stop.
template <class Sink>
State decode(const Step& step, const HuffmanTables& tables, State from, uint32_t end, Sink& sink) {
  const Scan& scan = *pointer<const Scan>(step.data);
  const int luma_blocks = scan.luma_blocks(), blocks_in_mcu = scan.blocks_in_mcu;
  const uint32_t* const words = pointer<const uint32_t>(step.source.address);
  uint32_t bit = from.bit;
  int block = from.block, coefficient = from.coefficient;
  // One word ahead, so that no symbol waits for memory.
  uint32_t first = big_endian(words[bit / 32]), second = big_endian(words[bit / 32 + 1]);
  uint32_t ahead = words[bit / 32 + 2];
  while (bit < end) {
    const uint32_t window = bits_from(first, second, bit);
    const int table = (block < luma_blocks ? 0 : 2 * HuffmanTables::kEntries) +
                      (coefficient == 0 ? 0 : HuffmanTables::kEntries);
    const Symbol symbol = tables.look_up(table, window);
    const uint32_t before = bit;
    bit += symbol.bits();
    if ((before ^ bit) & 32) {
      first = second;
      second = big_endian(ahead);
      ahead = words[bit / 32 + 2];
    }
    coefficient += symbol.advance();
    sink.take(coefficient - 1, symbol, window);
    if (coefficient >= kBlockSize) {
      const bool ends_well = Symbol::ends_well(coefficient);
      coefficient = 0;
      block = block + 1 == blocks_in_mcu ? 0 : block + 1;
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

// A sum for each component. Only the low 16 bits of a DC value count.
struct Sums {
  uint32_t of[3];

  Sums operator+(const Sums& other) const {
    return {{of[0] + other.of[0], of[1] + other.of[1], of[2] + other.of[2]}};
  }
};

// Stores the wanted blocks one after another, with their coefficients in the file's order.
class BlockWriter {
 public:
  // It starts `block` blocks into an MCU, and takes `count` blocks at most.
  BlockWriter(const Step& step, int mcu, int block, int count)
      : blocks_(pointer<int16_t>(step.target.address)), left_(count) {
    const Scan& scan = *pointer<const Scan>(step.data);
    luma_blocks_ = scan.luma_blocks();
    is_grey_ = scan.components == 1;
    columns_ = scan.mcu_columns;
    width_ = scan.mcus.width;
    const int from_corner = mcu - scan.mcus.y * columns_ - scan.mcus.x;
    column_ = from_corner < 0 ? from_corner : from_corner % columns_;
    stored_ = wanted_before(scan, mcu) * scan.blocks_in_mcu + (is_wanted() ? block : 0);
  }

  void take(int place, Symbol symbol, uint32_t window) {
    uint32_t value = symbol.value(window);
    if (place == 0) value = dc_.of[0] += value;
    if (is_wanted() && place < kBlockSize) {
      blocks_[stored_ * kBlockSize + place] = static_cast<int16_t>(value);
    }
  }

  bool end_block(int next_block, bool ends_well) {
    is_sound_ &= ends_well;
    stored_ += is_wanted();
    if (!is_grey_ && (next_block == 0 || next_block >= luma_blocks_)) rotate_dc();
    if (next_block == 0 && ++column_ == columns_) column_ = 0;
    return --left_ > 0;
  }

  // How many stored blocks have their DC value before this state, which must be the present one.
  int dc_values_before(State state) const { return stored_ + (state.coefficient && is_wanted()); }

  // What the DC values have changed by, in all. No symbol may follow.
  Sums dc_changes(State state) {
    for (int own = state.block + 1 - luma_blocks_; own > 0 && own < 3; ++own) rotate_dc();
    return dc_;
  }

  bool is_sound() const { return is_sound_; }
  bool is_full() const { return left_ == 0; }

 private:
  bool is_wanted() const { return static_cast<uint32_t>(column_) < width_; }
  void rotate_dc() { dc_ = {{dc_.of[1], dc_.of[2], dc_.of[0]}}; }

  int16_t* blocks_;
  int left_, stored_, luma_blocks_, columns_;
  int column_;  // Counted from the first wanted MCU, and negative before that.
  uint32_t width_;
  Sums dc_{};  // The present component's comes first.
  bool is_grey_, is_sound_ = true;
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

// Running sums over the pieces of each interval.
template <class Value>
class RunningSums {
 public:
  Value& own(int thread) { return values_[0][thread]; }

  // `numbers` holds each piece's place in its interval.
  void add_up(const int* numbers) {
    static_assert(kThreads == 256, "an even number of rounds leaves the sums where they began");
    for (int round = 0; round < 8; ++round) {
      each_thread([&](int thread) {
        const Value* sum = &values_[round % 2][thread];
        const int reach = 1 << round;
        values_[1 - round % 2][thread] = numbers[thread] >= reach ? *sum + sum[-reach] : *sum;
      });
    }
  }

  Value before(int thread, int number) const { return number ? values_[0][thread - 1] : Value{}; }

 private:
  Value values_[2][kThreads];
};

inline void decode_entropy(const Step& step, int tile) {
  FASTLOAD_SHARED HuffmanTables tables;
  FASTLOAD_SHARED State starts[kThreads], ends[kThreads];
  FASTLOAD_SHARED RunningSums<uint32_t> blocks;
  FASTLOAD_SHARED RunningSums<Sums> dc_changes;
  FASTLOAD_SHARED uint32_t limits[kThreads];
  FASTLOAD_SHARED int numbers[kThreads], first_dcs[kThreads], end_dcs[kThreads];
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
      BlockCounter counter;
      ends[thread] = decode(step, tables, starts[thread], limits[thread], counter);
      blocks.own(thread) = counter.blocks;
    });
  } while (any_thread([&](int thread) {
    is_stale[thread] = numbers[thread] > 0 && starts[thread] != ends[thread - 1];
    if (is_stale[thread]) starts[thread] = ends[thread - 1];
    return is_stale[thread];
  }));
  blocks.add_up(numbers);

  clear_blocks(step, tile);
  each_thread([&](int thread) {
    const Piece piece(step, tile, thread);
    const uint32_t before = blocks.before(thread, piece.number);
    first_dcs[thread] = end_dcs[thread] = 0;
    dc_changes.own(thread) = {};
    if (before >= piece.blocks) return;
    const State start = starts[thread];
    BlockWriter writer(step, piece.first_mcu + before / scan.blocks_in_mcu, start.block,
                       piece.blocks - before);
    first_dcs[thread] = writer.dc_values_before(start);
    const State end = decode(step, tables, start, piece.end, writer);
    end_dcs[thread] = writer.dc_values_before(end);
    dc_changes.own(thread) = writer.dc_changes(end);
    const bool runs_short = end.bit > piece.interval_end || (piece.is_last && !writer.is_full());
    if (runs_short || !writer.is_sound()) refuse(step);
  });

  dc_changes.add_up(numbers);
  each_thread([&](int thread) {
    const Sums before = dc_changes.before(thread, numbers[thread]);
    const int luma_blocks = scan.luma_blocks(), blocks_in_mcu = scan.blocks_in_mcu;
    for (int stored = first_dcs[thread], end = end_dcs[thread]; stored < end; ++stored) {
      const int chroma = stored % blocks_in_mcu - luma_blocks;
      int16_t& dc = pointer<int16_t>(step.target.address)[stored * kBlockSize];
      const uint32_t change = chroma < 0 ? before.of[0] : chroma == 0 ? before.of[1] : before.of[2];
      dc = static_cast<int16_t>(dc + change);
    }
  });
}

}  // namespace fastload::device

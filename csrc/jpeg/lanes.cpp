#include "jpeg/lanes.h"
#include "jpeg/vectors_avx2.h"

#ifdef FASTLOAD_X86

namespace fastload {
namespace {

using namespace avx2;

// One step must wait some 30 cycles for the last, so several groups of eight lanes take turns.
constexpr int kGroups = Lanes::kCount / 8;
constexpr int kStepsPerRefill = 4;
// A refill gives at least 57 bits, and a step may look further ahead than it moves.
constexpr int kSafeBits = 57 - (Automaton::kIndexBits - Automaton::kPrefixBits);
// When only this many lanes are unfinished, it is cheaper to finish them one at a time.
constexpr int kStragglers = 4;
// Sizes the buffers. Data that packs symbols closer than this also leaves lanes unfinished.
constexpr uint32_t kMinBitsPerStep = 3;

// Byte tables, indexed by Group::block. Entry 0 is zero, for the three bytes beside it.
struct BlockTables {
  __m256i next_block, next_table, component;
};

// Eight lanes. See Automaton::step for what one lane does.
struct Group {
  __m256i high, low;  // The coming 64 bits.
  __m256i bit;
  __m256i last;   // The position before that of the next coefficient.
  __m256i table;  // Where it starts among the entries.
  __m256i block;  // One more than the block's number in its MCU, in the second byte.
  __m256i faults, refilled_at;
  // Read back one at a time, which beats a gather instruction on most CPUs.
  alignas(32) uint32_t indices[8];
  alignas(32) uint32_t tokens[Lanes::kStepsPerCheckpoint][8];

  // Volatile, or the compiler would extract it from the vector, which is slower.
  size_t index(int lane) const { return static_cast<const volatile uint32_t*>(indices)[lane]; }

  FASTLOAD_AVX2_INLINE void locate_bytes(__m256i size) {
    store_256(indices, _mm256_min_epu32(_mm256_srli_epi32(bit, 3), size));
  }

  FASTLOAD_AVX2_INLINE __m256i word(const uint8_t* data, int lane) const {
    return _mm256_set1_epi64x(load<int64_t>(data + index(lane)));
  }

  // The bits of lanes `first`, + 1, + 4 and + 5.
  FASTLOAD_AVX2_INLINE __m256i windows(const uint8_t* data, int first, __m256i shifts) const {
    static constexpr uint8_t kSwap[] = {7, 6, 5, 4, 3, 2, 1, 0, 15, 14, 13, 12, 11, 10, 9, 8};
    const __m256i words = _mm256_blend_epi32(
        _mm256_blend_epi32(word(data, first), word(data, first + 1), 0x0c),
        _mm256_blend_epi32(word(data, first + 4), word(data, first + 5), 0xc0), 0xf0);
    return _mm256_sllv_epi64(_mm256_shuffle_epi8(words, byte_table(kSwap)), shifts);
  }

  FASTLOAD_AVX2_INLINE void refill(const uint8_t* data) {
    const __m256i shifts = bit & all_32(7), zero = _mm256_setzero_si256();
    const __m256i a = windows(data, 0, _mm256_unpacklo_epi32(shifts, zero));
    const __m256i b = windows(data, 2, _mm256_unpackhi_epi32(shifts, zero));
    high = odds(a, b);
    low = evens(a, b);
    refilled_at = bit;
  }

  // A lane has run out of bits after very long symbols, and after an invalid code.
  FASTLOAD_AVX2_INLINE void count_faults() {
    faults = _mm256_sub_epi32(
        faults, _mm256_cmpgt_epi32(_mm256_sub_epi32(bit, refilled_at), all_32(kSafeBits)));
  }

  FASTLOAD_AVX2_INLINE void locate_entries() {
    store_256(indices, _mm256_srli_epi32(high, 32 - Automaton::kIndexBits) | table);
  }

  FASTLOAD_AVX2_INLINE __m256i two_entries(const uint32_t* entries, int first) const {
    return _mm256_blend_epi32(all_32(entries[index(first)]), all_32(entries[index(first + 1)]),
                              0xaa);
  }

  FASTLOAD_AVX2_INLINE void step(const uint32_t* entries, const BlockTables& tables, int number) {
    const __m256i entry = _mm256_blend_epi32(
        _mm256_blend_epi32(two_entries(entries, 0), two_entries(entries, 2), 0xcc),
        _mm256_blend_epi32(two_entries(entries, 4), two_entries(entries, 6), 0xcc), 0xf0);

    const __m256i bits = _mm256_srli_epi32(entry, Automaton::kBitsShift);
    const __m256i rest = _mm256_sub_epi32(all_32(32), bits);
    const __m256i raw = _mm256_srlv_epi32(high, rest) & entry;
    const __m256i is_negative = _mm256_cmpgt_epi16(entry, _mm256_add_epi16(raw, raw));
    const __m256i value = _mm256_sub_epi16(raw, is_negative & entry);
    high = _mm256_sllv_epi32(high, bits) | _mm256_srlv_epi32(low, rest);
    low = _mm256_sllv_epi32(low, bits);
    bit = _mm256_add_epi32(bit, bits);

    const __m256i advance =
        _mm256_srli_epi32(entry, Automaton::kAdvanceShift) & all_32(Automaton::kAdvanceMask);
    const __m256i position = _mm256_add_epi32(last, all_32(1));
    const __m256i block_last = position | all_32(kBlockSize - 1);
    last = _mm256_min_epi32(_mm256_add_epi32(last, advance), block_last);
    const __m256i place = (_mm256_max_epi32(last, position) & all_32(Token::kPositionMask)) |
                          _mm256_shuffle_epi8(tables.component, block);
    store_256(tokens[number], _mm256_blend_epi16(value, _mm256_slli_epi32(place, 16), 0xaa));

    const __m256i ends = _mm256_cmpeq_epi32(last, block_last);
    const __m256i named = _mm256_srli_epi32(entry, Automaton::kTableShift - Automaton::kIndexBits) &
                          all_32(Automaton::kTableMask << Automaton::kIndexBits);
    table = choose(named, _mm256_shuffle_epi8(tables.next_table, block), ends);
    block = choose(block, _mm256_shuffle_epi8(tables.next_block, block), ends);
  }

  // Transposes the tokens, so that each lane's follow one another.
  FASTLOAD_AVX2_INLINE void write_tokens(Token* out, std::ptrdiff_t stride) const {
    for (int lane = 0; lane < 8; lane += 4, out += 4 * stride) {
      __m256i steps[4];
      for (int i = 0; i < 4; ++i) {
        steps[i] = _mm256_set_m128i(load_128(&tokens[i + 4][lane]), load_128(&tokens[i][lane]));
      }
      const __m256i a = evens(steps[0], steps[1]), b = evens(steps[2], steps[3]);
      const __m256i c = odds(steps[0], steps[1]), d = odds(steps[2], steps[3]);
      store_256(out, evens(a, b));
      store_256(out + stride, evens(c, d));
      store_256(out + 2 * stride, odds(a, b));
      store_256(out + 3 * stride, odds(c, d));
    }
  }
};

FASTLOAD_AVX2 BlockTables make_block_tables(const Automaton& automaton) {
  uint8_t next_block[16] = {}, next_table[16] = {}, component[16] = {};
  for (int block = 0; block < Automaton::kMaxBlocksInMcu; ++block) {
    const uint32_t next = automaton.block_after(block);
    next_block[block + 1] = next + 1;
    next_table[block + 1] = automaton.component_of(next) << (Automaton::kIndexBits - 8);
    component[block + 1] = automaton.component_of(block) << (Token::kPositionBits - 8);
  }
  return {byte_table(next_block), byte_table(next_table), byte_table(component)};
}

// `value` in the very first lane, and zero in all others.
FASTLOAD_AVX2_INLINE __m256i first_only(int group, uint32_t value) {
  return _mm256_setr_epi32(group == 0 ? value : 0, 0, 0, 0, 0, 0, 0, 0);
}

}  // namespace

FASTLOAD_AVX2 void Lanes::run(const Automaton& automaton, const UnstuffedScan& scan, Cursor start,
                              uint32_t bit_count, uint32_t overlap) {
  const uint32_t share = bit_count / kCount;
  const int last_checkpoint = (share + overlap) / kMinBitsPerStep / kStepsPerCheckpoint;
  // An odd number of cache lines, so that the lanes do not compete for one set of the cache.
  const std::ptrdiff_t stride = stride_ =
      ((last_checkpoint * kStepsPerCheckpoint / 16 + 1) | 1) * 16;
  tokens_ = reinterpret_cast<Token*>(token_buffer_.reserve(kCount * stride * sizeof(Token)));
  checkpoints_ = reinterpret_cast<Checkpoint*>(
      checkpoint_buffer_.reserve((last_checkpoint + 1) * sizeof(Checkpoint)));

  Group groups[kGroups];
  __m256i goals[kGroups];
  for (int g = 0; g < kGroups; ++g) {
    Group& group = groups[g];
    // The guess is that an MCU starts there.
    const __m256i offsets =
        _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), all_32(share));
    group.bit = _mm256_add_epi32(offsets, all_32(start.bit + 8 * g * share));
    group.last = _mm256_sub_epi32(first_only(g, start.position % kBlockSize), all_32(1));
    group.table = first_only(g, start.table << Automaton::kIndexBits);
    group.block = _mm256_add_epi32(first_only(g, start.block_in_mcu << 8), all_32(1 << 8));
    group.faults = _mm256_setzero_si256();
    goals[g] = _mm256_add_epi32(group.bit, all_32(share + overlap));
  }

  const BlockTables tables = make_block_tables(automaton);
  const uint32_t* const entries = automaton.entries();
  const uint8_t* const data = scan.data();
  const __m256i size = all_32(scan.bit_count() / 8);
  for (Group& group : groups) group.locate_bytes(size);
  for (int number = 0;; ++number) {
    Checkpoint& checkpoint = checkpoints_[number];
    int unfinished = 0;
    for (int g = 0; g < kGroups; ++g) {
      Group& group = groups[g];
      store_256(checkpoint.bit + 8 * g, group.bit);
      store_256(checkpoint.position + 8 * g, _mm256_add_epi32(group.last, all_32(1)));
      store_256(checkpoint.state + 8 * g, _mm256_srli_epi32(group.table, Automaton::kIndexBits) |
                                              _mm256_sub_epi32(group.block, all_32(1 << 8)));
      store_256(checkpoint.faults + 8 * g, group.faults);
      unfinished += __builtin_popcount(
          _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(goals[g], group.bit))));
    }
    if (unfinished <= kStragglers || number == last_checkpoint) {
      checkpoint_count_ = number + 1;
      return;
    }
    for (int first = 0; first < kStepsPerCheckpoint; first += kStepsPerRefill) {
#pragma GCC unroll 4
      for (Group& group : groups) {
        group.refill(data);
        group.locate_entries();
      }
#pragma GCC unroll 4
      for (int i = 0; i < kStepsPerRefill; ++i) {
#pragma GCC unroll 4
        for (Group& group : groups) {
          group.step(entries, tables, first + i);
          if (i + 1 < kStepsPerRefill) {
            group.locate_entries();
          } else {
            group.locate_bytes(size);
            group.count_faults();
          }
        }
      }
    }
    for (int g = 0; g < kGroups; ++g) {
      groups[g].write_tokens(tokens_ + 8 * g * stride + number * kStepsPerCheckpoint, stride);
    }
  }
}

}  // namespace fastload

#endif

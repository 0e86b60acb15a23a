#include "jpeg/block_reader.h"
#include "jpeg/idct_avx2.h"

#ifdef FASTLOAD_X86

namespace fastload {
namespace {

using namespace avx2;

constexpr int kBatch = 16;  // Tokens taken at once.
// A batch may reach a block further with each token, and must not wrap round when it does.
static_assert((BlockReader::kMaxMcus * Automaton::kMaxBlocksInMcu + kBatch + 1) * kBlockSize <=
              Token::kPositionMask);

// Some whole blocks, in the positions of one run of tokens.
struct Span {
  uint32_t start, length;

  uint32_t position_of(Token token) const { return (token.place - start) & Token::kPositionMask; }

  bool holds(const Token* next, const Token* end, int count) const {
    return end - next >= count && position_of(next[count - 1]) < length;
  }
};

// Both halves of tokens i and i + 8 come to lie side by side.
FASTLOAD_AVX2_INLINE __m256i places_of(const Token* batch) {
  return _mm256_blend_epi16(_mm256_srli_epi32(load_256(batch), 16), load_256(batch + 8), 0xaa);
}

FASTLOAD_AVX2_INLINE __m256i values_of(const Token* batch) {
  return _mm256_blend_epi16(load_256(batch), _mm256_slli_epi32(load_256(batch + 8), 16), 0xaa);
}

// kIdctOrder as four tables of 16 bytes. Look-ups at k, k - 16, k - 32 and k - 48 give zero where
// the index is negative, and the XOR of all four and of k is the place for k.
constexpr std::array<uint8_t, kBlockSize> make_reordering() {
  std::array<uint8_t, kBlockSize> changes{};
  for (int k = 0; k < kBlockSize; ++k) {
    changes[k] = kIdctOrder[k] ^ k ^ (k < 16 ? 0 : kIdctOrder[k - 16] ^ (k - 16));
  }
  return changes;
}

constexpr auto kReordering = make_reordering();
static_assert(kReordering[0] == 0, "the high byte of each position must stay as it is");

// Gives each token with its index among the blocks in place of its position.
FASTLOAD_AVX2_INLINE void locate(const Token* batch, Span span, uint32_t* located) {
  __m256i indices =
      _mm256_sub_epi16(places_of(batch), all_16(span.start)) & all_16(Token::kPositionMask);
  __m256i k = indices & all_16(kBlockSize - 1);
  for (int table = 0; table < kBlockSize; table += 16) {
    indices ^= _mm256_shuffle_epi8(byte_table(&kReordering[table]), k);
    k = _mm256_sub_epi8(k, _mm256_set1_epi8(16));
  }
  store_256(located, _mm256_blend_epi16(load_256(batch), _mm256_slli_epi32(indices, 16), 0xaa));
  store_256(located + 8, _mm256_blend_epi16(load_256(batch + 8), indices, 0xaa));
}

// These two return the first token that they did not use.
FASTLOAD_AVX2 const Token* scatter(const Token* next, const Token* end, Span span,
                                   int16_t* blocks) {
  // Where speculative store bypass is off, as on many cloud machines, a load waits for the address
  // of every store before it. So loads come in groups, ahead of the scattered stores.
  constexpr int kGroup = 8, kCapacity = 16 * kBatch;
  while (span.holds(next, end, kBatch)) {
    alignas(32) uint32_t located[kCapacity];
    int count = 0;
    for (; count < kCapacity && span.holds(next, end, kBatch); count += kBatch, next += kBatch) {
      locate(next, span, located + count);
    }
    // Volatile keeps the compiler from moving the loads back among the stores.
    for (const volatile uint32_t* from = located; from < located + count; from += kGroup) {
      uint32_t group[kGroup];
      for (int i = 0; i < kGroup; ++i) group[i] = from[i];
      for (const uint32_t token : group) blocks[token >> 16] = static_cast<int16_t>(token);
    }
  }
  for (; span.holds(next, end, 1); ++next) {
    const uint32_t position = span.position_of(*next), k = position % kBlockSize;
    blocks[position - k + kIdctOrder[k]] = next->value;
  }
  return next;
}

FASTLOAD_AVX2 const Token* sum_dc(const Token* next, const Token* end, Span span,
                                  std::array<int16_t, 3>& sums) {
  __m256i totals[3] = {};
  for (; span.holds(next, end, kBatch); next += kBatch) {
    const __m256i kinds = places_of(next) & all_16(~Token::kPositionMask | (kBlockSize - 1));
    const __m256i values = values_of(next);
    for (int i = 0; i < 3; ++i) {
      const __m256i is_dc = _mm256_cmpeq_epi16(kinds, all_16(i << Token::kPositionBits));
      totals[i] = _mm256_add_epi16(totals[i], values & is_dc);
    }
  }
  for (int i = 0; i < 3; ++i) {
    int16_t parts[kBatch];
    store_256(parts, totals[i]);
    for (const int16_t part : parts) sums[i] += part;
  }
  for (; span.holds(next, end, 1); ++next) {
    if (next->place % kBlockSize == 0) sums[next->place >> Token::kPositionBits] += next->value;
  }
  return next;
}

}  // namespace

bool BlockReader::open(const JpegHeader& header, int mcu_count) {
  header_ = header;
  run_ = {};
  mcu_ = 0;
  has_failed_ = false;
  last_dc_ = {};
  return tokens_.open(header, mcu_count);
}

// How many of these MCUs can be taken in one go. At a restart, DC coefficients begin from zero.
int BlockReader::next_piece(int mcu_count) {
  const int interval = header_.restart_interval, count = std::min(mcu_count, kMaxMcus);
  if (interval == 0) return count;
  if (mcu_ % interval == 0) last_dc_ = {};
  return std::min(count, interval - mcu_ % interval);
}

template <class Consume>
void BlockReader::consume(int mcu_count, Consume consume_run) {
  const uint32_t mcu_length = header_.blocks_in_mcu() * kBlockSize;
  for (;;) {
    const Span span{mcu_ * mcu_length - run_.offset, mcu_count * mcu_length};
    run_.begin = consume_run(run_.begin, run_.end, span);
    if (run_.begin != run_.end) break;
    run_ = tokens_.next();
    if (run_.begin != run_.end) continue;
    has_failed_ = !tokens_.is_complete();
    break;
  }
  mcu_ += mcu_count;
}

void BlockReader::read(int mcu_count, int16_t* blocks) {
  for (int count; mcu_count > 0; mcu_count -= count) {
    count = next_piece(mcu_count);
    consume(count, [&](auto... run) { return scatter(run..., blocks); });
    const int luma_blocks = header_.luma_blocks.width * header_.luma_blocks.height;
    auto [luma, blue, red] = last_dc_;
    const auto add_to = [&](int16_t& dc) {
      *blocks = dc += *blocks;
      blocks += kBlockSize;
    };
    for (int mcu = 0; mcu < count; ++mcu) {
      for (int i = 0; i < luma_blocks; ++i) add_to(luma);
      if (header_.component_count == 1) continue;
      add_to(blue);
      add_to(red);
    }
    last_dc_ = {luma, blue, red};
  }
}

void BlockReader::skip(int mcu_count) {
  for (int count; mcu_count > 0; mcu_count -= count) {
    count = next_piece(mcu_count);
    consume(count, [&](auto... run) { return sum_dc(run..., last_dc_); });
  }
}

}  // namespace fastload

#endif

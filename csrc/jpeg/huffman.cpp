#include "jpeg/huffman.h"

#include <algorithm>
#include <cstring>

#include "jpeg/library.h"
#include "platform/simd.h"

// How libjpeg-turbo's private record of its entropy decoder begins. It has been so since 1998, but
// is no promise, so versions that we have not seen keep their own decoder.
struct jpeg_entropy_decoder {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};
constexpr bool kKnowsLayout =
    LIBJPEG_TURBO_VERSION_NUMBER >= 2000000 && LIBJPEG_TURBO_VERSION_NUMBER < 4000000;

namespace fastload {
namespace {

// Below this, building the tables takes longer than they save.
constexpr size_t kMinScanBytes = 1024;
// The end of the data is checked once for each MCU (group of blocks), and none is longer than this.
constexpr size_t kOverrunBytes = D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4;
constexpr unsigned kLast = DCTSIZE2 - 1;

// Where the k-th coefficient goes. Beyond the block it is the last place, as in libjpeg; the
// end-of-block symbol puts a zero there, which saves a branch.
constexpr std::array<uint8_t, 256> make_zigzag() {
  std::array<uint8_t, 256> places{};
  size_t k = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
      if (row < 8 && column < 8) places[k++] = static_cast<uint8_t>(8 * row + column);
    }
  }
  while (k < places.size()) places[k++] = kLast;
  return places;
}

constexpr std::array<uint8_t, 256> kZigzag = make_zigzag();

}  // namespace

// Inlined into each entry point, so that the loops get that one's instruction set.
#define FASTLOAD_INLINE static inline __attribute__((always_inline))

// A refill leaves 56 bits, and a symbol from the table takes at most 22. That lasts for two symbols
// and the look-up of a third, which keeps the refill off the critical path.
struct HuffmanLoops {
  using Bits = HuffmanDecoder::Bits;
  static constexpr int kShift = 64 - HuffmanCode::kWindowBits;

  FASTLOAD_INLINE void refill(Bits& bits) {
    auto word = load<uint64_t>(bits.next);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) word = __builtin_bswap64(word);
    bits.window |= word >> (bits.count & 63);
    bits.next += (~bits.count & 63) >> 3;
    bits.count |= 56;
  }

  // Only the low six bits of `count` matter, here and in Bits.
  FASTLOAD_INLINE void drop(Bits& bits, unsigned count) {
    bits.window <<= count & 63;
    bits.count -= count;
  }

  template <int kWindowShift, bool kRefills = true>
  FASTLOAD_INLINE Step look_up(Bits& bits, const HuffmanCode& code, bool& is_bad) {
    Step step = code.steps[bits.window >> kWindowShift];
    if (kRefills) refill(bits);
    if (__builtin_expect(step.bits() == 0, 0)) {
      refill(bits);
      step = code.search(bits.window);
      if (step.bits() == 0) {
        is_bad = true;
        step = Step::of(1, DCTSIZE2, 0);
      }
      // A long symbol might empty the window, so all but its last bit are taken here.
      const auto value = static_cast<unsigned>(bits.window >> (64 - step.bits()));
      drop(bits, step.bits() - 1);
      refill(bits);
      step = Step::of(1, step.advance(), step.bias() + (value & ~1u));
    }
    return step;
  }

  FASTLOAD_INLINE int16_t take_value(Bits& bits, Step step) {
    const auto position = static_cast<uint16_t>((bits.window >> (-step.word & 63)) + step.bias());
    drop(bits, step.word);
    return kValues[position];
  }

  FASTLOAD_INLINE void decode_ac(Bits& bits, const HuffmanCode& code, JCOEF* block, bool& is_bad) {
    size_t k = 0;
    const auto take = [&](Step step) __attribute__((always_inline)) {
      k += step.advance();
      block[kZigzag[k]] = take_value(bits, step);
      return k < kLast;
    };
    while (take(look_up<kShift>(bits, code, is_bad)) &&
           take(look_up<kShift, false>(bits, code, is_bad))) {
    }
  }

  FASTLOAD_INLINE void skip_ac(Bits& bits, const HuffmanCode& code, bool& is_bad) {
    const uint32_t* strides = code.strides();
    for (unsigned k = 0; k < kLast;) {
      const uint32_t stride = strides[bits.window >> kShift];
      refill(bits);
      const unsigned reached = k + (stride >> 8);
      if (reached < kLast) {
        drop(bits, stride);
        k = reached;
        continue;
      }
      if ((reached & 0xff) < kLast) return drop(bits, stride);
      // A long code, or a block that fills up somewhere inside this stride.
      const Step step = look_up<kShift>(bits, code, is_bad);
      drop(bits, step.word);
      k += step.advance();
    }
  }

  // `blocks` is null for a skipped row, and otherwise zeroed.
  FASTLOAD_INLINE void decode_mcu(HuffmanDecoder& self, JBLOCKROW* blocks) {
    const bool wanted =
        blocks && self.column_ >= self.first_wanted_ && self.column_ < self.end_wanted_;
    if (++self.column_ == self.columns_) self.column_ = 0;
    Bits bits = self.bits_;
    if (bits.next > self.end_ + sizeof bits.window) return;
    for (int i = 0; i < self.block_count_; ++i) {
      const HuffmanDecoder::Block& block = self.blocks_[i];
      const Step step =
          look_up<64 - HuffmanCode::kDcWindowBits>(bits, *block.dc, self.met_bad_code_);
      const unsigned dc = self.last_dc_[block.component] += take_value(bits, step);
      if (wanted) {
        (*blocks[i])[0] = static_cast<JCOEF>(dc);
        decode_ac(bits, *block.ac, *blocks[i], self.met_bad_code_);
      } else {
        skip_ac(bits, *block.ac, self.met_bad_code_);
      }
    }
    self.bits_ = bits;
  }

  static boolean portable(j_decompress_ptr info, JBLOCKROW* blocks) {
    decode_mcu(*static_cast<HuffmanDecoder*>(info->client_data), blocks);
    return TRUE;
  }

  FASTLOAD_AVX2 static boolean x86(j_decompress_ptr info, JBLOCKROW* blocks) {
    decode_mcu(*static_cast<HuffmanDecoder*>(info->client_data), blocks);
    return TRUE;
  }
};

// Copies the scan without the zero that follows each 0xff. False unless the image's end comes next.
bool HuffmanDecoder::unstuff(const uint8_t* scan, size_t size) {
  uint8_t* out = data_.reserve(size + kOverrunBytes);
  bits_ = {out, 0, 0};
  for (const uint8_t* const end = scan + size; scan < end;) {
    const auto* mark = static_cast<const uint8_t*>(std::memchr(scan, 0xff, end - scan - 1));
    if (!mark) break;
    out = std::copy(scan, mark + 1, out);
    scan = mark + 2;
    if (mark[1] == 0) continue;
    end_ = --out;
    std::fill_n(out, kOverrunBytes, 0);
    return mark[1] == JPEG_EOI;
  }
  return false;
}

bool HuffmanDecoder::suits_libjpeg() { return kKnowsLayout; }

bool HuffmanDecoder::take_over(jpeg_decompress_struct& info, int left, int right) {
  if (!kKnowsLayout || info.restart_interval || info.src->bytes_in_buffer < kMinScanBytes ||
      !unstuff(info.src->next_input_byte, info.src->bytes_in_buffer)) {
    return false;
  }
  if (!codes_) codes_ = std::make_unique<std::array<HuffmanCode, 4>>();
  std::array<bool, 4> is_built{};
  block_count_ = info.blocks_in_MCU;
  for (int i = 0; i < block_count_; ++i) {
    const jpeg_component_info& component = *info.cur_comp_info[info.MCU_membership[i]];
    const int dc = component.dc_tbl_no, ac = 2 + component.ac_tbl_no;
    for (const int slot : {dc, ac}) {
      const JHUFF_TBL& table =
          *(slot < 2 ? info.dc_huff_tbl_ptrs : info.ac_huff_tbl_ptrs)[slot % 2];
      if (!is_built[slot] && !(*codes_)[slot].build(table, slot < 2)) {
        if (kIsOldLibjpeg) throw Refusal("Corrupt JPEG data: an odd Huffman table");
        return false;
      }
      is_built[slot] = true;
    }
    blocks_[i] = {&(*codes_)[dc], &(*codes_)[ac], info.MCU_membership[i]};
  }
  const int mcu_width = DCTSIZE * info.max_h_samp_factor;
  first_wanted_ = left / mcu_width;
  end_wanted_ = (right + mcu_width - 1) / mcu_width;
  columns_ = static_cast<int>(info.MCUs_per_row);
  column_ = 0;
  last_dc_ = {};
  met_bad_code_ = false;
  HuffmanLoops::refill(bits_);

  info.client_data = this;
  info.entropy->decode_mcu = HuffmanLoops::portable;
  FASTLOAD_IF_AVX2(info.entropy->decode_mcu = HuffmanLoops::x86);
  return true;
}

}  // namespace fastload

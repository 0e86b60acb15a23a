// Look-up tables for one Huffman code, indexed by the next bits of the scan.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>

#include <jpeglib.h>

namespace fastload {

// A symbol is a code and then up to this many bits of value. Baseline JPEG needs no more.
constexpr int kMaxValueBits = 11;

// What one look-up says about the next symbol. One word, so that it takes one load, and so that a
// shift can use the length without masking it out.
struct Step {
  uint32_t word = 0;

  static Step of(unsigned bits, unsigned advance, unsigned bias) {
    return {bits | advance << 8 | bias << 16};
  }

  // Code and value together. 0 if the code is too long for the table.
  unsigned bits() const { return word & 0xff; }
  // How many coefficients it moves on by; past the block's end for the end-of-block symbol.
  unsigned advance() const { return word >> 8 & 0xff; }
  // Added to the symbol's bits, gives the value's position in kValues, modulo 2^16.
  unsigned bias() const { return word >> 16; }
};

// The value that `size` bits stand for is at position 2^size + bits.
constexpr std::array<int16_t, 2 << kMaxValueBits> make_values() {
  std::array<int16_t, 2 << kMaxValueBits> values{};
  for (int size = 1; size <= kMaxValueBits; ++size) {
    const int count = 1 << size;
    for (int bits = 0; bits < count; ++bits) {
      values[count + bits] = static_cast<int16_t>(bits >= count / 2 ? bits : bits - count + 1);
    }
  }
  return values;
}

inline constexpr auto kValues = make_values();

class HuffmanCode {
 public:
  static constexpr int kWindowBits = 11;
  static constexpr int kDcWindowBits = 9;

  // A stride covers all the symbols whose codes lie in one window. Its low byte is their bits, the
  // next their advance, and kEndsBlock is set if the last is the end-of-block symbol.
  static constexpr uint32_t kEndsBlock = 1 << 16;

  // `table` must have passed libjpeg's checks. False if it has values that baseline JPEG lacks.
  bool build(const JHUFF_TBL& table, bool is_dc) {
    const int window = is_dc ? kDcWindowBits : kWindowBits;
    count_ = first_long_ = 0;
    Step* unfilled = steps.data();
    for (unsigned length = 1, code = 0; length <= 16; ++length, code *= 2) {
      for (int i = 0; i < table.bits[length]; ++i, ++code) {
        const int meaning = table.huffval[count_], size = is_dc ? meaning : meaning % 16;
        if (size > kMaxValueBits) return false;
        const bool ends_block = size == 0 && meaning != kSixteenZeros;
        const Step step = Step::of(length + size, ends_block ? kPastTheEnd : meaning / 16 + 1,
                                   (1 - code) << size);
        symbols_[count_++] = {static_cast<uint16_t>(code), static_cast<uint8_t>(length), step};
        if (static_cast<int>(length) > window) continue;
        unfilled = std::fill_n(unfilled, 1 << (window - length), step);
        first_long_ = count_;
      }
    }
    std::fill(unfilled, steps.data() + (1 << window), Step{});
    if (!is_dc) build_strides();
    return true;
  }

  // For the rare long codes, so kept out of the decoding loops. `bits()` is 0 if no code matches.
  __attribute__((noinline)) Step search(uint64_t window) const {
    // Codes are in order, so the one sought is the last that is not above the window.
    const auto starts_above = [](uint64_t bits, const Symbol& symbol) {
      return bits >> (64 - symbol.length) < symbol.code;
    };
    const Symbol* first = symbols_.data() + first_long_;
    const Symbol* found = std::upper_bound(first, symbols_.data() + count_, window, starts_above);
    if (found == first) return {};
    --found;
    return window >> (64 - found->length) == found->code ? found->step : Step{};
  }

  std::array<Step, 1 << kWindowBits> steps;
  const uint32_t* strides() const { return &strides_[1 << kWindowBits]; }

 private:
  static constexpr int kPastTheEnd = 128;
  static constexpr int kSixteenZeros = 0xf0;

  struct Symbol {
    uint16_t code;
    uint8_t length;
    Step step;
  };

  void build_strides() {
    strides_[1] = 0;
    for (int window = 1; window <= kWindowBits; ++window) {
      uint32_t* const table = &strides_[1 << window];
      uint32_t* unfilled = table;
      for (int i = 0; i < first_long_ && symbols_[i].length <= window; ++i) {
        const Step step = symbols_[i].step;
        const int entries = 1 << (window - symbols_[i].length),
                  bits_left = window - static_cast<int>(step.bits());
        const bool ends_block = step.advance() == kPastTheEnd;
        const uint32_t own = step.bits() + (ends_block ? kEndsBlock : step.advance() << 8);
        if (ends_block || bits_left <= 0) {
          unfilled = std::fill_n(unfilled, entries, own);
          continue;
        }
        // Whatever the value, the bits after it index a narrower table.
        const int span = 1 << bits_left;
        const uint32_t* rest = &strides_[span];
        for (int done = 0; done < entries; done += span) {
          unfilled =
              std::transform(rest, rest + span, unfilled, [=](uint32_t e) { return own + e; });
        }
      }
      // A code that does not fit adds nothing; as the first one, it must stop the fast loop.
      std::fill(unfilled, table + (1 << window), window == kWindowBits ? kPastTheEnd << 8 : 0);
    }
  }

  std::array<Symbol, 256> symbols_;
  int count_ = 0;
  int first_long_ = 0;
  // The table for windows of w bits starts at 2^w. Each is made from the narrower ones.
  std::array<uint32_t, 2 << kWindowBits> strides_;
};

}  // namespace fastload

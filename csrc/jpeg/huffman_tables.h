// Look-up tables for one Huffman code, indexed by the next bits of the scan.
#pragma once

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
extern const std::array<int16_t, 2 << kMaxValueBits> kValues;

class HuffmanCode {
 public:
  static constexpr int kWindowBits = 11;
  static constexpr int kDcWindowBits = 9;

  // A stride covers all the symbols whose codes lie in one window. Its low byte is their bits, the
  // next their advance, and kEndsBlock is set if the last is the end-of-block symbol.
  static constexpr uint32_t kEndsBlock = 1 << 16;

  // `table` must have passed libjpeg's checks. False if it has values that baseline JPEG lacks.
  bool build(const JHUFF_TBL& table, bool is_dc);

  // For the rare long codes. `bits()` is 0 if no code matches.
  Step search(uint64_t window) const;

  std::array<Step, 1 << kWindowBits> steps;
  const uint32_t* strides() const { return &strides_[1 << kWindowBits]; }

 private:
  struct Symbol {
    uint16_t code;
    uint8_t length;
    Step step;
  };

  void build_strides();

  std::array<Symbol, 256> symbols_;
  int count_ = 0;
  int first_long_ = 0;
  // The table for windows of w bits starts at 2^w. Each is made from the narrower ones.
  std::array<uint32_t, 2 << kWindowBits> strides_;
};

}  // namespace fastload

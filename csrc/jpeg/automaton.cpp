#include "jpeg/automaton.h"

namespace fastload {
namespace {

constexpr int kTableSize = 1 << Automaton::kIndexBits;
constexpr int kMaxValueBits = 11;
constexpr int kToBlockEnd = kBlockSize - 1;  // From any AC coefficient.
constexpr int kSixteenZeros = 0xf0;

constexpr uint32_t make_entry(uint32_t code_bits, uint32_t value_bits, uint32_t advance,
                              uint32_t next_table) {
  return (code_bits + value_bits) << Automaton::kBitsShift | advance << Automaton::kAdvanceShift |
         next_table << Automaton::kTableShift | ((1 << value_bits) - 1);
}

// It moves on all the same, since a lane that began at a wrong guess must not get stuck.
constexpr uint32_t kNoCode = make_entry(Automaton::kInvalidBits, 0, kToBlockEnd, 0);

}  // namespace

bool Automaton::build(const JpegHeader& header) {
  for (int block = 0; block < header.blocks_in_mcu(); ++block) {
    blocks_after_[block] = static_cast<uint8_t>((block + 1) % header.blocks_in_mcu());
    components_[block] = static_cast<uint8_t>(header.component_of(block));
  }
  table_count_ = header.component_count;
  uint32_t ac_table = 0;
  for (int i = 0; i < header.component_count; ++i) {
    const JpegHeader::Component& component = header.components[i];
    if (i == 0 || component.ac_code != header.components[i - 1].ac_code) {
      ac_table = table_count_++;
      if (ac_table > kTableMask || !build_table(ac_table, component.ac_code, ac_table)) {
        return false;
      }
    }
    if (!build_table(i, component.dc_code, ac_table)) return false;
  }
  return true;
}

bool Automaton::build_table(uint32_t table, const uint8_t* code, uint32_t ac_table) {
  const bool is_dc = table != ac_table;
  uint32_t* const first = table_at(table);
  std::fill_n(first, kTableSize, kNoCode);
  const uint8_t* symbol = code + kMaxCodeBits;
  uint32_t start = 0;  // The next code, padded with zeros to 16 bits.
  uint32_t second = 0, prefix_of_second = ~0u;
  for (int length = 1; length <= kMaxCodeBits; ++length) {
    const uint32_t span = 1 << (kMaxCodeBits - length);
    for (int i = 0; i < code[length - 1]; ++i, ++symbol, start += span) {
      const int value_bits = *symbol % 16;
      if (value_bits > kMaxValueBits) return false;
      const bool ends_block = !is_dc && value_bits == 0 && *symbol != kSixteenZeros;
      const int advance = ends_block ? kToBlockEnd : *symbol / 16 + 1;
      if (length <= kIndexBits) {
        std::fill_n(first + (start >> kPrefixBits), span >> kPrefixBits,
                    make_entry(length, value_bits, advance, ac_table));
        continue;
      }
      if (start >> kIndexBits != prefix_of_second) {
        prefix_of_second = start >> kIndexBits;
        second = table_count_++;
        if (second > kTableMask) return false;
        std::fill_n(table_at(second), kTableSize, kNoCode);
      }
      first[start >> kPrefixBits] = make_entry(kPrefixBits, 0, 0, second);
      std::fill_n(table_at(second) + start % kTableSize, span,
                  make_entry(length - kPrefixBits, value_bits, advance, ac_table));
    }
  }
  return true;
}

}  // namespace fastload

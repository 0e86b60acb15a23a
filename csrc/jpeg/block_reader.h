// Turns a scan's tokens into blocks of coefficients, or passes over the blocks outside a crop.
#pragma once

#include "jpeg/token_stream.h"

namespace fastload {

class BlockReader {
 public:
  // A token holds only the low bits of its position, which tell apart 256 blocks.
  static constexpr int kMaxMcus = 32;

  // Prepares to read or skip the first `mcu_count` MCUs. False if the scan is not for us.
  bool open(const JpegHeader& header, int mcu_count);

  // Takes up to kMaxMcus. `blocks` must be zeroed, and gets coefficients in the IDCT's order.
  void read(int mcu_count, int16_t* blocks);
  void skip(int mcu_count);

  // To be asked after the last MCU. If false, the blocks are nonsense.
  bool is_sound() const { return tokens_.is_complete(); }
  // Whether that is clear already.
  bool has_failed() const { return has_failed_; }

 private:
  template <class Consume>
  void consume(int mcu_count, Consume consume_run);
  int next_piece(int mcu_count);

  TokenStream tokens_;
  TokenRun run_;
  JpegHeader header_;
  int mcu_ = 0;
  bool has_failed_ = false;
  std::array<int16_t, 3> last_dc_{};
};

}  // namespace fastload

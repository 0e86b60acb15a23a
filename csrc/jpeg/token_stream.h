// A scan's tokens in their true order, pieced together from what the lanes decoded.
//
// One cursor is known to be right. Where it equals a lane's checkpoint, that lane is right from
// there on, and the cursor jumps ahead. Elsewhere it takes single steps. Every fault, restart and
// end is met in such a step, so the tokens never depend on what the lanes guessed.
#pragma once

#include "jpeg/lanes.h"

namespace fastload {

struct TokenRun {
  const Token* begin = nullptr;
  const Token* end = nullptr;
  uint32_t offset = 0;  // To be added to the tokens' positions.
};

class TokenStream {
 public:
  // Prepares to decode the first `mcu_count` MCUs. False if the scan is not for us.
  bool open(const JpegHeader& header, int mcu_count);

  // Lasts until the next call. Empty at the end, and for damaged data.
  TokenRun next();

  // Whether all that was asked for has been decoded, without a sign of damage.
  bool is_complete() const { return !is_damaged_ && at_.position == goal_; }

 private:
  void start_lanes();
  bool find_checkpoint();
  bool is_at_checkpoint() const;
  int last_usable_checkpoint() const;
  TokenRun jump_to(int checkpoint);
  FASTLOAD_AVX2 Token* step_to(uint32_t bit, Token* out);
  void end_interval();
  uint32_t stop() const { return std::min(goal_, interval_end_); }

  Automaton automaton_;
  UnstuffedScan scan_;
  Lanes lanes_;
  std::array<Token, 512> stepped_;

  Cursor at_;
  bool is_damaged_ = false;
  int lane_ = 0, checkpoint_ = 0;  // The next one that the cursor may meet.
  uint32_t overlap_ = 0;
  size_t interval_ = 0;
  // These are positions, as in Cursor.
  uint32_t goal_ = 0, image_end_ = 0, interval_end_ = 0, interval_length_ = 0;
};

}  // namespace fastload

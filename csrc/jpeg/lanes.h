// Decodes many stretches of one scan at once, each in a lane of a vector.
//
// Only the first lane knows where a symbol starts. The others guess, and emit nonsense until they
// fall into step with the true symbols, as Huffman codes soon do. Nothing here is trusted: lanes
// leave checkpoints, by which TokenStream finds the parts that are right.
#pragma once

#include "jpeg/automaton.h"
#include "jpeg/scan.h"
#include "platform/simd.h"

namespace fastload {

class Lanes {
 public:
  static constexpr int kCount = 24;
  static constexpr int kStepsPerCheckpoint = 8;

  // Shares out about `bit_count` bits from `start` on. Each lane goes `overlap` bits into the next
  // share. Forgets the last run.
  FASTLOAD_AVX2 void run(const Automaton& automaton, const UnstuffedScan& scan, Cursor start,
                         uint32_t bit_count, uint32_t overlap);

  // The same for every lane, and at least one.
  int checkpoint_count() const { return checkpoint_count_; }

  // Positions count from the block in which the lane started.
  Cursor cursor(int lane, int checkpoint) const {
    const Checkpoint& all = checkpoints_[checkpoint];
    return {all.bit[lane], all.position[lane], all.state[lane] & 0xff, all.state[lane] >> 8};
  }

  // If this differs between two checkpoints, some token between them may be wrong.
  uint32_t faults(int lane, int checkpoint) const { return checkpoints_[checkpoint].faults[lane]; }

  // The lane's tokens from that checkpoint on.
  const Token* tokens(int lane, int checkpoint) const {
    return tokens_ + lane * stride_ + checkpoint * kStepsPerCheckpoint;
  }

 private:
  struct Checkpoint {
    uint32_t bit[kCount], position[kCount], state[kCount], faults[kCount];
  };

  Buffer token_buffer_, checkpoint_buffer_;
  Token* tokens_ = nullptr;
  Checkpoint* checkpoints_ = nullptr;
  std::ptrdiff_t stride_ = 0;
  int checkpoint_count_ = 0;
};

}  // namespace fastload

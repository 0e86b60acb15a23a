#include "jpeg/token_stream.h"

#ifdef FASTLOAD_X86

namespace fastload {
namespace {

// The lanes take at most this much at a time, so that their tokens stay in the cache.
constexpr uint32_t kMaxLaneBits = 8 * 128 * 1024;
// With less than this, they would have no time to fall into step.
constexpr uint32_t kMinLaneBits = 8 * 300;
// A lane runs on into the next one's stretch, to cover the nonsense with which that one began.
constexpr uint32_t kOverlapMcus = 3, kMaxOverlapBits = 1536;
// Keeps every position inside 31 bits.
constexpr int kMaxBlocks = 1 << 24;

// The first number from `low` up to `high` for which `holds` is false; it must stay false after.
template <class Predicate>
int first_failing(int low, int high, Predicate holds) {
  while (low < high) {
    const int middle = (low + high) / 2;
    const bool is_before = holds(middle);
    low = is_before ? middle + 1 : low;
    high = is_before ? high : middle;
  }
  return low;
}

}  // namespace

bool TokenStream::open(const JpegHeader& header, int mcu_count) {
  const int all = header.mcu_count();
  const int interval = header.restart_interval ? std::min(header.restart_interval, all) : all;
  if (all > kMaxBlocks / header.blocks_in_mcu() || !scan_.assign(header.scan) ||
      scan_.interval_ends().size() != size_t((all - 1) / interval + 1) ||
      !automaton_.build(header)) {
    return false;
  }
  const uint32_t mcu_length = header.blocks_in_mcu() * kBlockSize;
  goal_ = mcu_count * mcu_length;
  image_end_ = all * mcu_length;
  interval_end_ = interval_length_ = interval * mcu_length;
  // A lane must also find its place in the MCU, so the longer those are, the longer it takes.
  overlap_ = std::min(kOverlapMcus * (scan_.bit_count() / all), kMaxOverlapBits);
  interval_ = 0;
  at_ = {};
  is_damaged_ = false;
  lane_ = Lanes::kCount;
  return true;
}

TokenRun TokenStream::next() {
  Token* const begin = stepped_.data();
  Token* out = begin;
  while (!is_damaged_ && at_.position < goal_ && out < begin + stepped_.size()) {
    if (!find_checkpoint()) start_lanes();
    if (!find_checkpoint()) {
      out = step_to(~0u, out);
      continue;
    }
    if (is_at_checkpoint()) {
      if (out != begin) break;
      const int last = last_usable_checkpoint();
      if (last > checkpoint_) return jump_to(last);
    }
    const uint32_t bit = lanes_.cursor(lane_, checkpoint_).bit;
    out = step_to(std::max(bit, at_.bit + 1), out);
  }
  return {begin, is_damaged_ ? begin : out, 0};
}

void TokenStream::start_lanes() {
  // Where the goal lies among the bits is a guess. If it falls short, the lanes run again.
  const uint64_t bits_left = scan_.bit_count() - at_.bit;
  const uint64_t bits = bits_left * (goal_ - at_.position) / (image_end_ - at_.position);
  // Each restart throws a lane out of step.
  const size_t bits_per_interval = scan_.bit_count() / scan_.interval_ends().size();
  if (bits < kMinLaneBits || bits_per_interval < kMinLaneBits / 2) return;
  const auto taken = static_cast<uint32_t>(bits / (bits / kMaxLaneBits + 1));
  lanes_.run(automaton_, scan_, at_, taken, std::min(overlap_, taken / Lanes::kCount));
  lane_ = checkpoint_ = 0;
}

// Moves on to the first checkpoint that the cursor has not passed, if there is one.
bool TokenStream::find_checkpoint() {
  const int count = lanes_.checkpoint_count();
  const auto is_passed = [&](int number) { return lanes_.cursor(lane_, number).bit < at_.bit; };
  for (; lane_ < Lanes::kCount; ++lane_, checkpoint_ = 0) {
    if (is_passed(count - 1)) continue;
    if (is_passed(checkpoint_) && is_passed(++checkpoint_)) {
      checkpoint_ = first_failing(checkpoint_, count - 1, is_passed);
    }
    if (checkpoint_ < count - 1) return true;  // The last one has no tokens after it.
  }
  return false;
}

bool TokenStream::is_at_checkpoint() const {
  const Cursor lane = lanes_.cursor(lane_, checkpoint_);
  return lane.bit == at_.bit && lane.table == at_.table && lane.block_in_mcu == at_.block_in_mcu &&
         lane.position % kBlockSize == at_.position % kBlockSize;
}

int TokenStream::last_usable_checkpoint() const {
  const uint32_t offset = at_.position - lanes_.cursor(lane_, checkpoint_).position;
  const auto is_usable = [&](int number) {
    const Cursor lane = lanes_.cursor(lane_, number);
    return lanes_.faults(lane_, number) == lanes_.faults(lane_, checkpoint_) &&
           lane.position + offset < stop() && lane.bit <= scan_.interval_ends()[interval_];
  };
  const int last = lanes_.checkpoint_count() - 1;
  return is_usable(last) ? last : first_failing(checkpoint_ + 1, last, is_usable) - 1;
}

TokenRun TokenStream::jump_to(int checkpoint) {
  const uint32_t offset = at_.position - lanes_.cursor(lane_, checkpoint_).position;
  const TokenRun run{lanes_.tokens(lane_, checkpoint_), lanes_.tokens(lane_, checkpoint), offset};
  checkpoint_ = checkpoint;
  at_ = lanes_.cursor(lane_, checkpoint);
  at_.position += offset;
  return run;
}

// Takes at least one step. Stops early at the goal, at a restart, and when `stepped_` is full.
FASTLOAD_AVX2 Token* TokenStream::step_to(uint32_t bit, Token* out) {
  const uint32_t last_bit = scan_.interval_ends()[interval_], end = stop();
  const Token* const full = stepped_.data() + stepped_.size();
  bit = std::min(bit, last_bit + 1);
  Cursor at = at_;
  uint64_t ahead = Automaton::bits_at(scan_.data(), at.bit);
  bool is_valid = true;
  do {
    is_valid &= automaton_.step(scan_.data(), at, ahead, *out++);
  } while (at.bit < bit && at.position < end && out < full);
  at_ = at;
  is_damaged_ = !is_valid || at.bit > last_bit;
  if (!is_damaged_ && at.position == interval_end_) end_interval();
  return out;
}

void TokenStream::end_interval() {
  // Garbled data often decodes without a fault, but seldom ends just where it should.
  const uint32_t last_bit = scan_.interval_ends()[interval_++];
  is_damaged_ = last_bit - at_.bit >= 8;
  at_.bit = last_bit;
  interval_end_ = std::min(interval_end_ + interval_length_, image_end_);
}

}  // namespace fastload

#endif

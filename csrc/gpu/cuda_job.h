// A batch for decode="cuda". Many threads add its samples' chains, and one then launches them.
#pragma once

#include "batch/pool.h"
#include "gpu/backend.h"
#include "gpu/chain.h"

namespace fastload {

struct CudaJob : SharedBatch {
  struct Sample {
    int64_t place;
    const uint8_t* input;  // In one of `blocks`.
    bool starts_block;     // One copy may not span two blocks, even if they touch.
    Regions sizes;
    uint64_t bytes;  // As Chain::bytes().
    size_t first_step, end_step;
  };

  // Inputs lie one after another, so that one copy takes many.
  void add(int64_t place, const Chain& chain) {
    const size_t length = chain.sizes()[kInput], room = round_up(length, Chain::kAlignment);
    std::unique_lock lock(mutex);
    if (blocks.empty() || blocks.back().size - filled < room) {
      try {
        blocks.push_back(backend->borrow(room));
      } catch (const std::exception& failure) {
        error = failure.what();
        throw;
      }
      filled = 0;
    }
    uint8_t* const input = blocks.back().data.get() + std::exchange(filled, filled + room);
    const size_t first_step = steps.size();
    steps.insert(steps.end(), chain.steps().begin(), chain.steps().end());
    samples.push_back(
        {place, input, filled == room, chain.sizes(), chain.bytes(), first_step, steps.size()});
    jpegs += chain.steps().front().work == device::Work::kEntropy;
    lock.unlock();
    std::memcpy(input, chain.input(), length);
  }

  std::shared_ptr<Backend> backend;
  // On the GPU: the batch, and memory that is the pool's to use until the job is finished.
  uint64_t target = 0, workspace = 0;
  size_t workspace_bytes = 0;
  uintptr_t allocation_stream = 0;  // Both are ready once it has done its work so far.
  size_t places = 0;
  size_t for_cpu = 0;   // The CPU decodes the places below this.
  std::string error{};  // Why there is no batch.

  size_t jpegs = 0;  // How many the kernels were given to decode.

  std::mutex mutex{};
  std::vector<HostBlock> blocks{};
  size_t filled = 0;  // Of the last block.
  std::vector<Sample> samples{};
  std::vector<device::Step> steps{};
};

}  // namespace fastload

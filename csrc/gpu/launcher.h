// Runs a batch's chains on the GPU: lays its samples out in the workspace, copies their inputs, and
// launches each stage once for all of them. A batch too large for the workspace goes in parts.
#pragma once

#include "gpu/cuda_job.h"

namespace fastload {

// One thread's.
class Launcher {
 public:
  explicit Launcher(Backend& backend) : backend_(backend), queue_(backend.open_queue()) {}

  // Returns once the GPU has finished, with the samples that it refused added to the job's.
  void run(CudaJob& job) {
    const HostBlock refusals = backend_.borrow(job.places * sizeof(int));
    int* const is_refused = reinterpret_cast<int*>(refusals.data.get());
    std::fill_n(is_refused, job.places, 0);
    queue_->follow(job.allocation_stream);
    for (auto first = job.samples.cbegin(), end = first; first != job.samples.cend(); first = end) {
      for (uint64_t bytes = 0; end != job.samples.cend(); ++end) {
        if ((bytes += end->bytes) > job.workspace_bytes) break;
      }
      HostBlock tables;
      try {
        start(job, first, end, is_refused, tables);
      } catch (...) {
        queue_->wait();  // What did start may still be using the memory.
        throw;
      }
      queue_->wait();
    }
    for (size_t place = 0; place < job.places; ++place) {
      if (is_refused[place]) job.refused.push_back(static_cast<int64_t>(place));
    }
  }

 private:
  using Samples = std::vector<CudaJob::Sample>::const_iterator;

  // Stages are launched in the order of their numbers, and stage n runs kernel n % kKernelCount.
  // Output comes after all others, so that chains of any length share its launch.
  static constexpr int kFirstOutputStage = device::kKernelCount << 20;

  static int stage_after(int stage, device::Kernel kernel) {
    if (kernel == device::kOutputKernel) stage = std::max(stage, kFirstOutputStage);
    return stage + 1 +
           (kernel + device::kKernelCount - (stage + 1) % device::kKernelCount) %
               device::kKernelCount;
  }

  void start(const CudaJob& job, Samples first, Samples end, int* is_refused, HostBlock& tables) {
    for (auto& [number, steps] : stages_) steps.clear();
    free_ = job.workspace;
    uint64_t input = upload_inputs(first, end);
    for (Samples sample = first; sample != end; ++sample) {
      const Regions starts{0, input, take(sample->sizes[kFirstScratch]),
                           take(sample->sizes[kSecondScratch])};
      forbid_rest(input, sample->sizes[kInput], round_up(sample->sizes[kInput], Chain::kAlignment));
      input += round_up(sample->sizes[kInput], Chain::kAlignment);
      int stage = -1;
      for (size_t i = sample->first_step; i < sample->end_step; ++i) {
        device::Step step = job.steps[i];
        for (uint64_t* address : {&step.source.address, &step.target.address, &step.data}) {
          *address = absolute(*address, starts);
        }
        step.refusal = reinterpret_cast<uintptr_t>(is_refused + sample->place);
        stage = stage_after(stage, device::kernel_of(step.work));
        stages_[stage].push_back(step);
      }
    }
    launch_stages(tables);
  }

  // Returns where they start.
  uint64_t upload_inputs(Samples first, Samples end) {
    const uint64_t start = free_;
    while (first != end) {
      const uint8_t* const run = first->input;
      size_t bytes = 0;
      for (; first != end && first->input == run + bytes && (bytes == 0 || !first->starts_block);
           ++first) {
        bytes += round_up(first->sizes[kInput], Chain::kAlignment);
      }
      queue_->upload(std::exchange(free_, free_ + bytes), run, bytes);
    }
    return start;
  }

  void launch_stages(HostBlock& tables) {
    size_t step_count = 0, tile_count = 0;
    for (auto& [number, steps] : stages_) {
      step_count += steps.size();
      for (const device::Step& step : steps) tile_count += tiles_of(step);
    }
    const size_t step_bytes = step_count * sizeof(device::Step);
    const size_t bytes = step_bytes + tile_count * sizeof(int);
    tables = backend_.borrow(bytes);
    auto* const all_steps = reinterpret_cast<device::Step*>(tables.data.get());
    int* const all_tiles = reinterpret_cast<int*>(all_steps + step_count);
    std::vector<std::pair<int, int>> launches;  // The stage, and its tiles.
    int place = 0, *next_tile = all_tiles;
    for (auto& [number, steps] : stages_) {
      int tiles = 0;
      for (device::Step& step : steps) {
        step.first_tile = std::exchange(tiles, tiles + tiles_of(step));
        next_tile = std::fill_n(next_tile, tiles_of(step), place);
        all_steps[place++] = step;
      }
      if (tiles) launches.emplace_back(number, tiles);
    }
    const uint64_t address = take(bytes);
    queue_->upload(address, all_steps, bytes);
    uint64_t step_of_tile = address + step_bytes;
    for (const auto& [number, tiles] : launches) {
      queue_->launch(device::Kernel(number % device::kKernelCount), tiles, address, step_of_tile);
      step_of_tile += tiles * sizeof(int);
    }
  }

  // Leaves a gap after it, in which a sanitizer can see an overrun.
  uint64_t take(size_t bytes) {
    const uint64_t address = free_;
    free_ += round_up(bytes + 1, Chain::kAlignment);
    forbid_rest(address, bytes, free_ - address);
    return address;
  }

  void forbid_rest(uint64_t address, size_t used, size_t taken) {
    queue_->forbid(address + used, taken - used);
  }

  Backend& backend_;
  const std::unique_ptr<Queue> queue_;
  uint64_t free_ = 0;  // The first address of the workspace that is not yet taken.
  std::map<int, std::vector<device::Step>> stages_;
};

}  // namespace fastload

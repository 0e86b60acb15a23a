// One sample's steps, with the bytes that they need from the host.
//
// Where a sample will lie on the GPU is not known until its whole batch is. So an address in a step
// is an offset into one of the sample's regions, with the region's number in its top byte.
#pragma once

#include <array>
#include <vector>

#include "base/image.h"
#include "gpu/device/steps.h"

namespace fastload {

// Thrown for a sound sample that the CPU should make whole.
struct BetterOnCpu : Refusal {
  using Refusal::Refusal;
};

// Each step reads one of the two scratch regions and writes the other.
enum Region : uint64_t { kAbsolute, kInput, kFirstScratch, kSecondScratch, kRegionCount };

// For each region, its size or its address.
using Regions = std::array<uint64_t, kRegionCount>;

constexpr int kRegionShift = 56;

inline uint64_t absolute(uint64_t address, const Regions& starts) {
  return starts[address >> kRegionShift] + (address & ((uint64_t{1} << kRegionShift) - 1));
}

inline uint64_t round_up(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

inline int tiles_of(const device::Step& step) {
  return (step.items - 1) / device::items_in_tile(step.work) + 1;
}

class Chain {
 public:
  // Regions start on a cache line of the GPU.
  static constexpr size_t kAlignment = 128;

  void clear(size_t room) {
    room_ = room;
    sizes_ = {};
    table_bytes_ = 0;
    steps_.clear();
  }

  // Makes room in the input. Returns its address, and where to put the bytes until the next call.
  std::pair<uint64_t, uint8_t*> add_input(size_t bytes) {
    const uint64_t offset = sizes_[kInput];
    sizes_[kInput] += round_up(bytes, 16);
    check_room();
    if (input_.size() < sizes_[kInput]) input_.resize(sizes_[kInput]);
    return {uint64_t{kInput} << kRegionShift | offset, input_.data() + offset};
  }

  uint64_t add_input(const void* data, size_t bytes) {
    const auto [address, place] = add_input(bytes);
    std::memcpy(place, data, bytes);
    return address;
  }

  // The scratch region that `source` does not lie in, grown to hold this much.
  uint64_t scratch_beside(uint64_t source, uint64_t bytes) {
    const Region region = source >> kRegionShift == kFirstScratch ? kSecondScratch : kFirstScratch;
    sizes_[region] = std::max(sizes_[region], bytes);
    check_room();
    return uint64_t{region} << kRegionShift;
  }

  void add(device::Work work, int items, device::Image source, device::Image target,
           uint64_t data) {
    if (items == 0) return;
    steps_.push_back({work, items, source, target, data, 0, 0});
    table_bytes_ += sizeof(device::Step) + sizeof(int) * tiles_of(steps_.back());
    check_room();
  }

  const uint8_t* input() const { return input_.data(); }
  const Regions& sizes() const { return sizes_; }
  const std::vector<device::Step>& steps() const { return steps_; }
  size_t room() const { return room_; }

  // All the GPU memory that it takes, with its part of the launches' tables, and padding.
  uint64_t bytes() const {
    return sizes_[kInput] + sizes_[kFirstScratch] + sizes_[kSecondScratch] + table_bytes_ +
           8 * kAlignment;
  }

 private:
  void check_room() const {
    if (bytes() > room_) throw BetterOnCpu("the sample needs too much GPU memory");
  }

  size_t room_ = 0, table_bytes_ = 0;
  Regions sizes_{};
  std::vector<uint8_t> input_;
  std::vector<device::Step> steps_;
};

}  // namespace fastload

// Measures how long one thread spends in each stage of a sample, for the loader's statistics.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>

namespace fastload {

enum Stage { kRead, kDecode, kTransform, kWrite, kStageCount };

class StageClock {
 public:
  void start() { last_ = Clock::now(); }

  // Charges the time since the last call to `stage`.
  void charge(Stage stage) {
    const Clock::time_point now = Clock::now();
    nanoseconds[stage] += std::chrono::nanoseconds(now - last_).count();
    last_ = now;
  }

  std::array<int64_t, kStageCount> nanoseconds{};

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_;
};

}  // namespace fastload

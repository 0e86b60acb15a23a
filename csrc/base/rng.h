// Random draws for one sample. They depend on the key and the position alone, never on the thread.
// Saved loader states rely on this sequence: changing it changes what a resumed run yields.
#pragma once

#include <cmath>
#include <cstdint>

namespace fastload {

// SplitMix64 (Steele, Lea and Flood, 2014). <random>'s distributions differ between libraries.
class Rng {
 public:
  Rng(uint64_t key, uint64_t position) : state_(mix(key ^ mix(position + kGamma))) {}

  uint64_t bits() { return mix(state_ += kGamma); }

  // Passes over that many calls of bits().
  void skip(uint64_t count) { state_ += count * kGamma; }

  // In [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  bool chance(double probability) { return uniform() < probability; }

  // In [0, count).
  int below(int count) { return static_cast<int>(uniform() * count); }

  // Standard normal, by Box and Muller's method.
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(6.283185307179586 * uniform());
  }

 private:
  static constexpr uint64_t kGamma = 0x9e3779b97f4a7c15;

  static uint64_t mix(uint64_t value) {
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
  }

  uint64_t state_;
};

}  // namespace fastload

// What the fuzzers share: random numbers, checks, and the loop that runs until the time is up.
#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

namespace fastload {

using File = std::vector<uint8_t>;

inline std::mt19937 generator;
inline long case_number = 0;

inline int below(size_t limit) { return static_cast<int>(generator() % limit); }

inline void require(bool holds, const char* failure) {
  if (holds) return;
  std::fprintf(stderr, "case %ld: %s\n", case_number, failure);
  std::abort();
}

// The arguments are those of main().
template <class Round>
void repeat(int count, char** arguments, Round round) {
  using Clock = std::chrono::steady_clock;
  require(count == 3, "usage: fuzz SECONDS SEED");
  const auto deadline = Clock::now() + std::chrono::seconds(std::stoi(arguments[1]));
  generator.seed(std::stoul(arguments[2]));
  std::fprintf(stderr, "seed %s\n", arguments[2]);
  do round();
  while (Clock::now() < deadline);
}

}  // namespace fastload

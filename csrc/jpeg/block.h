// The 8 x 8 blocks that a JPEG is made of. GPU code reads this file too.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace fastload {

constexpr int kBlockSide = 8;
constexpr int kBlockSize = kBlockSide * kBlockSide;
constexpr int kMaxCodeBits = 16;

// Coefficients are stored along the block's diagonals. This gives each one's 8 * row + column.
constexpr std::array<uint8_t, kBlockSize> zigzag_order() {
  std::array<uint8_t, kBlockSize> places{};
  size_t k = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
      if (row < 8 && column < 8) places[k++] = static_cast<uint8_t>(8 * row + column);
    }
  }
  return places;
}

}  // namespace fastload

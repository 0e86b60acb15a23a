// Undoes PNG's filters, each of which predicts a byte from the pixels to its left and above it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fastload {

enum PngFilter : uint8_t { kNoFilter, kSubFilter, kUpFilter, kAverageFilter, kPaethFilter };

// How many bytes past the end of each of its rows unfilter_row() may read or write.
constexpr size_t kUnfilterSlack = 8;

// `filtered` is a valid filter's number and then `length` bytes. `above` is the previous result, or
// zeros. `step` is the bytes of a pixel, rounded up: 1, 2, 3, 4, 6 or 8.
void unfilter_row(const uint8_t* filtered, const uint8_t* above, uint8_t* out, size_t length,
                  int step);

}  // namespace fastload

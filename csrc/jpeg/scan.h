// The bytes of a scan. Among them, 0xff starts a marker unless a zero is stuffed in after it.
#pragma once

#include <vector>

#include "base/image.h"

namespace fastload {

// False if the file was cut short. Quick, since it searches from the back.
bool has_end_marker(Bytes scan);

// Where the end-of-image marker ends, if only restart markers come before it; else null.
const uint8_t* find_end_of_image(Bytes scan);

// A copy of a scan without its stuffed zeros and markers, so that it is a plain string of bits.
class UnstuffedScan {
 public:
  // This many zeros follow, so that a word can be read at any bit up to the end.
  static constexpr size_t kPadding = 8;

  // False unless the only markers are restart markers in their order, then the end of the image.
  bool assign(Bytes scan);

  const uint8_t* data() const { return data_; }
  uint32_t bit_count() const { return interval_ends_.back(); }
  // The bit at which each restart interval ends. Without restart markers, there is one interval.
  const std::vector<uint32_t>& interval_ends() const { return interval_ends_; }

 private:
  Buffer buffer_;
  uint8_t* data_ = nullptr;
  std::vector<uint32_t> interval_ends_;
};

}  // namespace fastload

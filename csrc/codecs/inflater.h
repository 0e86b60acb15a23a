// What PNG needs of libdeflate. In a build without that library, every call throws Refusal.
#pragma once

#include "base/image.h"

struct libdeflate_decompressor;

namespace fastload {

uint32_t crc32_of(Bytes bytes);

class Inflater {
 public:
  // Returns the number of bytes written. Throws Refusal unless `stream` begins with a whole zlib
  // stream that passes its checksum and fits in `room`.
  size_t inflate(Bytes stream, uint8_t* out, size_t room);

 private:
  // Made on first use.
  std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> state_{{}, {}};
};

}  // namespace fastload

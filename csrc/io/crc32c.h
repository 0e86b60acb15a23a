// CRC-32C (Castagnoli), the pack's checksum. Every record is checked on every read, so it has to
// run at memory speed, which zlib's CRC-32 does not.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fastload {

uint32_t crc32c(const uint8_t* data, size_t size);

}  // namespace fastload

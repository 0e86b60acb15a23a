#include "io/crc32c.h"

#include <array>

#include "base/image.h"
#include "platform/simd.h"

namespace fastload {
namespace {

constexpr uint32_t kPolynomial = 0x82f63b78;

using Table = std::array<uint32_t, 256>;

// tables[n][b] is the effect of byte b followed by n zero bytes.
std::array<Table, 8> make_byte_tables() {
  std::array<Table, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (Table& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? kPolynomial : 0);
      table[byte] = crc;
    }
  }
  return tables;
}

const std::array<Table, 8> kByteTables = make_byte_tables();

uint32_t update_portable(uint32_t crc, const uint8_t* data, size_t size) {
  for (; size >= 8; data += 8, size -= 8) {
    uint32_t next = 0;
    for (int i = 0; i < 4; ++i) {
      next ^= kByteTables[7 - i][data[i] ^ ((crc >> (8 * i)) & 0xff)];
      next ^= kByteTables[3 - i][data[4 + i]];
    }
    crc = next;
  }
  for (; size > 0; ++data, --size) crc = (crc >> 8) ^ kByteTables[0][(crc ^ *data) & 0xff];
  return crc;
}

#ifdef FASTLOAD_X86

constexpr size_t kLaneBytes = 1024;

// A lane is a run of bytes that is summed by itself. A CRC is linear, so extending one by a lane of
// zeros takes one look-up for each of its four bytes.
std::array<Table, 4> make_lane_tables() {
  const std::array<uint8_t, kLaneBytes> zeros{};
  std::array<Table, 4> tables{};
  for (int i = 0; i < 4; ++i) {
    for (uint32_t byte = 0; byte < 256; ++byte) {
      tables[i][byte] = update_portable(byte << (8 * i), zeros.data(), zeros.size());
    }
  }
  return tables;
}

const std::array<Table, 4> kLaneTables = make_lane_tables();

uint64_t skip_lane(uint64_t crc) {
  return kLaneTables[0][crc & 0xff] ^ kLaneTables[1][(crc >> 8) & 0xff] ^
         kLaneTables[2][(crc >> 16) & 0xff] ^ kLaneTables[3][(crc >> 24) & 0xff];
}

// Three lanes at once, because the instruction takes three cycles but can start on every one.
FASTLOAD_AVX2 uint32_t update_x86(uint64_t crc, const uint8_t* data, size_t size) {
  for (; size >= 3 * kLaneBytes; data += 3 * kLaneBytes, size -= 3 * kLaneBytes) {
    uint64_t second = 0, third = 0;
    for (size_t i = 0; i < kLaneBytes; i += 8) {
      crc = _mm_crc32_u64(crc, load<uint64_t>(data + i));
      second = _mm_crc32_u64(second, load<uint64_t>(data + kLaneBytes + i));
      third = _mm_crc32_u64(third, load<uint64_t>(data + 2 * kLaneBytes + i));
    }
    crc = skip_lane(skip_lane(crc) ^ second) ^ third;
  }
  for (; size >= 8; data += 8, size -= 8) crc = _mm_crc32_u64(crc, load<uint64_t>(data));
  return update_portable(static_cast<uint32_t>(crc), data, size);
}

#endif

}  // namespace

uint32_t crc32c(const uint8_t* data, size_t size) {
  FASTLOAD_IF_AVX2(return ~update_x86(0xffffffff, data, size));
  return ~update_portable(0xffffffff, data, size);
}

}  // namespace fastload

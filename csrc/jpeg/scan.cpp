#include "jpeg/scan.h"

#include <algorithm>

#include "platform/simd.h"

namespace fastload {
namespace {

constexpr int kFirstRestart = 0xd0;
constexpr int kEndOfImage = 0xd9;
// Keeps every bit's number well inside 31 bits.
constexpr size_t kMaxScanBytes = size_t{1} << 27;

#ifdef FASTLOAD_X86
FASTLOAD_AVX2 inline __m256i equals(const uint8_t* bytes, char value) {
  return _mm256_cmpeq_epi8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes)),
                           _mm256_set1_epi8(value));
}

// Moves on to the next marker, or to near the end.
FASTLOAD_AVX2 const uint8_t* skip_data_avx2(const uint8_t* next, const uint8_t* end) {
  for (; end - next > 32; next += 32) {
    const unsigned markers =
        _mm256_movemask_epi8(_mm256_andnot_si256(equals(next + 1, 0), equals(next, '\xff')));
    if (markers) return next + _tzcnt_u32(markers);
  }
  return next;
}

// A bit for each of 64 bytes that has this value.
FASTLOAD_AVX2 inline uint64_t find_all(const uint8_t* bytes, char value) {
  const uint64_t low = static_cast<uint32_t>(_mm256_movemask_epi8(equals(bytes, value)));
  const uint64_t high = static_cast<uint32_t>(_mm256_movemask_epi8(equals(bytes + 32, value)));
  return low | high << 32;
}

// Copies and unstuffs until near the next marker or the end.
FASTLOAD_AVX2 void copy_data_avx2(const uint8_t*& from, const uint8_t* end, uint8_t*& to) {
  constexpr int kChunk = 64, kReach = 2 * kChunk + 1;
  const uint8_t* next = from;
  uint8_t* const out = to;
  std::ptrdiff_t written = 0;
  if (end - next < kReach) return;
  bool follows_escape = false;
  for (uint64_t escapes = find_all(next, '\xff'); end - next >= kReach; next += kChunk) {
    uint64_t stuffed = escapes << 1 | follows_escape;
    if (stuffed & ~find_all(next, 0)) break;
    follows_escape = escapes >> 63;
    escapes = find_all(next + kChunk, '\xff');
    std::memcpy(out + written, next, kChunk);
    // Each turn closes one gap. Most chunks have none, but an idle turn costs less than a branch.
    do {
      const std::ptrdiff_t gap = _tzcnt_u64(stuffed);
      std::memcpy(out + (written + gap), next + gap + 1, kChunk);
      written -= stuffed != 0;
      stuffed &= stuffed - 1;
    } while (stuffed);
    written += kChunk;
  }
  from = next - follows_escape;
  to += written - follows_escape;
}
#endif

// The next 0xff that has a byte after it, or null.
const uint8_t* find_escape(const uint8_t* next, const uint8_t* end) {
  if (end - next < 2) return nullptr;
  return static_cast<const uint8_t*>(std::memchr(next, 0xff, end - next - 1));
}

}  // namespace

bool has_end_marker(Bytes scan) {
  for (size_t end = scan.size; end >= 2; --end) {
    if (scan.data[end - 1] == kEndOfImage && scan.data[end - 2] == 0xff) return true;
  }
  return false;
}

const uint8_t* find_end_of_image(Bytes scan) {
  const uint8_t* const end = scan.data + scan.size;
  for (const uint8_t* next = scan.data;;) {
    FASTLOAD_IF_AVX2(next = skip_data_avx2(next, end));
    next = find_escape(next, end);
    if (!next) return nullptr;
    const int code = *++next;
    if (code == kEndOfImage) return next + 1;
    // A zero makes the 0xff data, another 0xff is padding, and restart markers belong to the scan.
    if (code != 0 && code != 0xff && (code & ~7) != kFirstRestart) return nullptr;
  }
}

bool UnstuffedScan::assign(Bytes scan) {
  if (scan.size > kMaxScanBytes) return false;
  uint8_t* out = data_ = buffer_.reserve(scan.size + kPadding);
  interval_ends_.clear();
  const uint8_t* const end = scan.data + scan.size;
  for (const uint8_t* next = scan.data;;) {
    FASTLOAD_IF_AVX2(copy_data_avx2(next, end, out));
    const uint8_t* escape = find_escape(next, end);
    if (!escape) return false;
    out = std::copy(next, escape + 1, out);
    next = escape + 2;
    if (escape[1] == 0) continue;
    const size_t restart_due = kFirstRestart + interval_ends_.size() % 8;
    interval_ends_.push_back(static_cast<uint32_t>(8 * (--out - data_)));
    if (escape[1] == restart_due) continue;
    std::fill_n(out, kPadding, 0);
    return escape[1] == kEndOfImage;
  }
}

}  // namespace fastload

#include "jpeg/header.h"

#include <algorithm>

namespace fastload {
namespace {

enum Marker {
  kBaselineFrame = 0xc0,
  kHuffmanCodes = 0xc4,
  kStartOfImage = 0xd8,
  kStartOfScan = 0xda,
  kQuantisers = 0xdb,
  kRestartInterval = 0xdd,
  kJfif = 0xe0,  // The first of 16 markers for applications.
  kAdobe = 0xee,
  kComment = 0xfe,
};

constexpr int kMaxSide = 65500;  // libjpeg's limit.

int read_16_bits(const uint8_t* data) { return data[0] << 8 | data[1]; }

Bytes after(Bytes bytes, size_t count) { return {bytes.data + count, bytes.size - count}; }

// Each method reads the body of one segment, and is false if the file is not for us.
class Parser {
 public:
  bool read_segment(int marker, Bytes body) {
    switch (marker) {
      case kBaselineFrame:
        return read_frame(body);
      case kHuffmanCodes:
        return read_codes(body);
      case kQuantisers:
        return read_quantisers(body);
      case kStartOfScan:
        return read_scan(body);
      case kRestartInterval:
        if (body.size != 2) return false;
        header.restart_interval = read_16_bits(body.data);
        return true;
      case kJfif:
        is_jfif_ |= body.size >= 14 && std::memcmp(body.data, "JFIF", 5) == 0;
        return true;
      case kAdobe:
        if (body.size >= 12 && std::memcmp(body.data, "Adobe", 5) == 0) {
          adobe_transform_ = body.data[11];
        }
        return true;
      default:
        return marker == kComment || (marker & 0xf0) == kJfif;
    }
  }

  JpegHeader header;

 private:
  bool read_frame(Bytes body) {
    if (header.component_count || body.size < 6 || body.data[0] != 8) return false;
    const int count = body.data[5];
    if ((count != 1 && count != 3) || body.size != 6 + 3 * size_t(count)) return false;
    header.component_count = count;
    header.size = {read_16_bits(body.data + 3), read_16_bits(body.data + 1)};
    for (int i = 0; i < count; ++i) {
      const uint8_t* component = body.data + 6 + 3 * i;
      const int sampling = component[1];
      const bool may_subsample = i == 0 && count == 3;
      if (sampling != 0x11 && !(may_subsample && (sampling == 0x21 || sampling == 0x22))) {
        return false;
      }
      if (i == 0) header.luma_blocks = {sampling / 16, sampling % 16};
      ids_[i] = component[0];
      if (std::count(ids_.begin(), ids_.begin() + i, ids_[i])) return false;
      quantiser_slots_[i] = component[2];
    }
    const auto [shorter, longer] = std::minmax(header.size.width, header.size.height);
    return shorter > 0 && longer <= kMaxSide;
  }

  bool read_quantisers(Bytes body) {
    for (; body.size > kBlockSize; body = after(body, 1 + kBlockSize)) {
      if (body.data[0] >= quantisers_.size()) return false;  // Or they have 16 bits.
      quantisers_[body.data[0]] = body.data + 1;
    }
    return body.size == 0;
  }

  bool read_codes(Bytes body) {
    while (body.size > kMaxCodeBits) {
      const int is_ac = body.data[0] / 16, slot = body.data[0] % 16;
      if (is_ac > 1 || slot > 1) return false;
      codes_[is_ac][slot] = body.data + 1;
      size_t symbols = 0, space = 0;
      for (int length = 1; length <= kMaxCodeBits; ++length) {
        symbols += body.data[length];
        space += size_t{body.data[length]} << (kMaxCodeBits - length);
      }
      body = after(body, 1 + kMaxCodeBits);
      // The code of all ones is reserved, so the codes may not fill their space.
      if (symbols > 256 || symbols > body.size || space >= 1 << kMaxCodeBits) return false;
      const auto is_too_wide = [](int value_bits) { return value_bits > 15; };
      if (!is_ac && std::any_of(body.data, body.data + symbols, is_too_wide)) return false;
      body = after(body, symbols);
    }
    return body.size == 0;
  }

  bool read_scan(Bytes body) {
    const int count = header.component_count;
    if (!count || body.size != 4 + 2 * size_t(count) || body.data[0] != count) return false;
    for (int i = 0; i < count; ++i) {
      const int id = body.data[1 + 2 * i], slots = body.data[2 + 2 * i];
      if (id != ids_[i] || (slots & ~0x11) || quantiser_slots_[i] >= quantisers_.size()) {
        return false;
      }
      JpegHeader::Component& component = header.components[i];
      component = {quantisers_[quantiser_slots_[i]], codes_[0][slots / 16], codes_[1][slots % 16]};
      if (!component.quantisers || !component.dc_code || !component.ac_code) return false;
    }
    const uint8_t* range = body.data + 1 + 2 * count;
    const bool has_every_bit = range[0] == 0 && range[1] == kBlockSize - 1 && range[2] == 0;
    return has_every_bit && (count == 1 || is_ycbcr());
  }

  // JPEG does not name its colour space. These are the signs that libjpeg goes by, in its order.
  bool is_ycbcr() const {
    if (is_jfif_) return true;
    if (adobe_transform_) return *adobe_transform_ == 1;
    return ids_ == std::array<uint8_t, 3>{1, 2, 3};
  }

  std::array<uint8_t, 3> ids_{}, quantiser_slots_{};
  std::array<const uint8_t*, 4> quantisers_{};
  const uint8_t* codes_[2][2] = {};
  bool is_jfif_ = false;
  std::optional<int> adobe_transform_;
};

}  // namespace

// Subsampled chroma is interpolated, so the pixels just outside the region count too.
Rect mcus_for(const JpegHeader& header, Rect region) {
  const auto [across, down] = header.luma_blocks;
  const auto [width, height] = header.mcu_size();
  const int left = std::max(region.x - (across - 1), 0) / width;
  const int top = std::max(region.y - (down - 1), 0) / height;
  const int right = std::min(region.x + region.width + across - 1, header.size.width) - 1;
  const int bottom = std::min(region.y + region.height + down - 1, header.size.height) - 1;
  return {left, top, right / width + 1 - left, bottom / height + 1 - top};
}

std::optional<JpegHeader> read_baseline_header(Bytes file) {
  if (file.size < 2 || file.data[0] != 0xff || file.data[1] != kStartOfImage) return std::nullopt;
  Parser parser;
  for (Bytes rest = after(file, 2); rest.size >= 4 && rest.data[0] == 0xff;) {
    const int marker = rest.data[1];
    const size_t length = read_16_bits(rest.data + 2);  // Counts its own two bytes.
    if (length < 2 || length > rest.size - 2) break;
    if (!parser.read_segment(marker, {rest.data + 4, length - 2})) break;
    rest = after(rest, 2 + length);
    if (marker == kStartOfScan) {
      parser.header.scan = rest;
      return parser.header;
    }
  }
  return std::nullopt;
}

}  // namespace fastload

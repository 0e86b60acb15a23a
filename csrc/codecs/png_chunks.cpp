#include "codecs/png_chunks.h"

#include <algorithm>
#include <string_view>

namespace fastload {
namespace {

using Text = std::string_view;

constexpr Text kSignature = "\x89PNG\r\n\x1a\n";
constexpr size_t kFraming = 12;  // A chunk's length, type and CRC.
// As for a JPEG, which is all that the kernels were written for.
constexpr uint32_t kMaxSide = 65500;
// Pillow raises if one chunk inflates to more than 1 MiB, or all text to more than 64 MiB.
// fastload/_patches/settings.py checks that its limits have not been set below ours.
constexpr size_t kMaxMetadata = (size_t{1} << 20) - 1;

Text text_of(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data), bytes.size}; }

uint32_t big_endian(const uint8_t* at) {
  return uint32_t{at[0]} << 24 | at[1] << 16 | at[2] << 8 | at[3];
}

void expect(bool holds, const char* reason = "the PNG has a malformed or misplaced chunk") {
  if (!holds) throw Refusal(reason);
}

// Removes a field that a zero byte ends from the front of `rest`.
Text take_field(Text& rest) {
  const size_t length = rest.find('\0');
  expect(length != Text::npos);
  const Text field = rest.substr(0, length);
  rest.remove_prefix(length + 1);
  return field;
}

int take_byte(Text& rest) {
  expect(!rest.empty());
  const int byte = static_cast<uint8_t>(rest.front());
  rest.remove_prefix(1);
  return byte;
}

class ChunkReader {
 public:
  ChunkReader(Bytes file, Inflater& inflater, Buffer& scratch)
      : rest_(file), inflater_(inflater), scratch_(scratch) {}

  PngHeader read() {
    skip(kSignature.size());
    advance();
    read_header();
    for (advance(); type_ != "IDAT"; advance()) check_before_data();
    for (; type_ == "IDAT"; advance()) {
      if (body_.size > 0) header_.data.push_back(body_);
    }
    for (; type_ != "IEND"; advance()) check_metadata();
    expect(!header_.data.empty(), "the PNG has no image data");
    expect(header_.colour != PngHeader::kPalette || header_.palette.size, "the PNG has no palette");
    return std::move(header_);
  }

 private:
  void skip(size_t count) { rest_ = {rest_.data + count, rest_.size - count}; }

  // Pillow ignores the CRC of image data. We check it because libdeflate passes over a few faults
  // that zlib reports, such as a flipped bit that only adds unused codes.
  void advance() {
    expect(rest_.size >= kFraming && big_endian(rest_.data) <= rest_.size - kFraming,
           "the PNG is cut short");
    type_ = text_of({rest_.data + 4, 4});
    body_ = {rest_.data + 8, big_endian(rest_.data)};
    expect(crc32_of({rest_.data + 4, 4 + body_.size}) == big_endian(body_.data + body_.size),
           "a chunk of the PNG fails its checksum");
    skip(kFraming + body_.size);
  }

  void read_header() {
    expect(type_ == "IHDR" && body_.size == 13);
    const uint8_t* fields = body_.data;
    const uint32_t width = big_endian(fields), height = big_endian(fields + 4);
    expect(width > 0 && height > 0 && fields[10] == 0 && fields[11] == 0 && fields[12] <= 1);
    expect(width <= kMaxSide && height <= kMaxSide, "the image is too large");
    header_.size = {static_cast<int>(width), static_cast<int>(height)};
    const int depth = header_.depth = fields[8], colour = header_.colour = fields[9];
    header_.is_interlaced = fields[12];
    const bool has_one_channel = header_.channels() == 1;
    expect(header_.channels() > 0);
    expect(depth == 8 || (depth == 16 && colour != PngHeader::kPalette) ||
           (has_one_channel && (depth == 1 || depth == 2 || depth == 4)));
  }

  void check_before_data() {
    const int colour = header_.colour;
    if (type_ == "PLTE") {
      expect(!header_.palette.size && body_.size % 3 == 0 && body_.size <= 3 * 256);
      header_.palette = body_;
    } else if (type_ != "tRNS") {
      check_metadata();
    } else if (colour == PngHeader::kPalette) {
      expect(body_.size <= header_.palette.size / 3);
    } else {  // Conversion to RGB drops transparency, but Pillow parses it.
      expect(body_.size >= (colour == PngHeader::kRgb ? 6u : 2u));
    }
  }

  // None of these changes a pixel, but Pillow raises if it cannot parse one that it knows.
  void check_metadata() {
    const auto is_letter = [](char c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; };
    const bool is_optional = type_[0] >= 'a';
    expect(std::all_of(type_.begin(), type_.end(), is_letter) && is_optional && type_ != "tRNS");
    expect(type_ != "acTL" && type_ != "fcTL" && type_ != "fdAT", "the PNG is animated");
    constexpr std::pair<Text, size_t> kLengths[] = {
        {"gAMA", 4}, {"cHRM", 32}, {"sRGB", 1}, {"pHYs", 9}};
    for (const auto& [type, length] : kLengths) expect(type_ != type || body_.size == length);
    if (type_ == "tEXt" || type_ == "zTXt" || type_ == "iTXt" || type_ == "iCCP") check_text();
  }

  void check_text() {
    Text rest = text_of(body_);
    // Pillow keeps text in the same dict as these facts, which it then acts on.
    const Text key = take_field(rest);
    expect(key != "transparency" && key != "interlace" && key != "bbox",
           "the PNG has text that Pillow takes for a setting");
    bool is_compressed = type_ != "tEXt";
    if (type_ == "iTXt") is_compressed = take_byte(rest) != 0;
    if (type_ != "tEXt") expect(take_byte(rest) == 0);  // The method of compression.
    if (type_ == "iTXt") take_field(rest), take_field(rest);
    size_t length = rest.size();
    if (is_compressed) {
      const Bytes stream{reinterpret_cast<const uint8_t*>(rest.data()), rest.size()};
      length = inflater_.inflate(stream, scratch_.reserve(metadata_room_), metadata_room_);
    }
    expect(length <= metadata_room_, "the PNG has too much metadata");
    metadata_room_ -= length;
  }

  Bytes rest_;
  Inflater& inflater_;
  Buffer& scratch_;
  Text type_;  // Of the current chunk.
  Bytes body_;
  size_t metadata_room_ = kMaxMetadata;
  PngHeader header_;
};

}  // namespace

int PngHeader::channels() const {
  if (colour == kGrey || colour == kPalette) return 1;
  return colour == kGreyAlpha ? 2 : colour == kRgb ? 3 : colour == kRgba ? 4 : 0;
}

bool is_png(Bytes file) { return text_of(file).substr(0, kSignature.size()) == kSignature; }

PngHeader read_png_chunks(Bytes file, Inflater& inflater, Buffer& scratch) {
  expect(is_png(file), "not a PNG");
  return ChunkReader(file, inflater, scratch).read();
}

}  // namespace fastload

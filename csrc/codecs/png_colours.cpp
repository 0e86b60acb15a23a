#include "codecs/png_colours.h"

#include <algorithm>

namespace fastload {
namespace {

uint32_t rgb_pixel(uint32_t red, uint32_t green, uint32_t blue) {
  return red | green << 8 | blue << 16;
}

uint32_t grey_pixel(uint32_t level) { return level * 0x010101; }

}  // namespace

PngColours::PngColours(const PngHeader& header)
    : depth_(header.depth), channels_(header.channels()) {
  if (header.colour == PngHeader::kPalette) {
    table_size_ = static_cast<int>(header.palette.size / 3);
    for (int i = 0; i < table_size_; ++i) {
      const uint8_t* entry = header.palette.data + 3 * i;
      table_[i] = rgb_pixel(entry[0], entry[1], entry[2]);
    }
  } else if (channels_ == 1 && depth_ <= 8) {
    table_size_ = 1 << depth_;
    for (int i = 0; i < table_size_; ++i) table_[i] = grey_pixel(i * 255 / (table_size_ - 1));
  }
}

void PngColours::convert(const uint8_t* row, int first, int count, uint32_t* out) const {
  if (table_size_ > 0) {
    int highest = 0;
    for (int x = 0, depth = depth_; x < count; ++x) {
      const int value = depth == 8 ? row[first + x] : small_sample(row, first + x, depth);
      highest = std::max(highest, value);
      out[x] = table_[value];
    }
    if (highest >= table_size_) throw Refusal("the PNG uses a colour that its palette lacks");
    return;
  }
  const auto fill = [&, step = channels_ * depth_ / 8](auto pixel_at) {
    const uint8_t* in = row + first * step;
    for (int x = 0; x < count; ++x, in += step) out[x] = pixel_at(in);
  };
  // Pillow keeps the high byte of 16 bits, except in plain grey, which it clips to 255.
  if (channels_ == 1) {
    fill([](const uint8_t* in) { return grey_pixel(in[0] ? 255 : in[1]); });
  } else if (channels_ == 2) {
    fill([](const uint8_t* in) { return grey_pixel(in[0]); });
  } else if (depth_ == 16) {
    fill([](const uint8_t* in) { return rgb_pixel(in[0], in[2], in[4]); });
  } else {
    fill([](const uint8_t* in) { return load<uint32_t>(in) & 0xffffff; });
  }
}

}  // namespace fastload

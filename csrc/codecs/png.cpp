#include "codecs/png.h"

#include <algorithm>

#include "codecs/png_colours.h"
#include "codecs/png_filters.h"

namespace fastload {
namespace {

constexpr size_t kMaxFilteredBytes = size_t{1} << 30;
// Two bits of DEFLATE stand for at most 258 bytes.
constexpr size_t kMaxInflation = 1032;

// A grid of an image's pixels, which the file holds as an image of its own.
struct Pass {
  int x, y, x_step, y_step;
};

// Calls `visit(pass, size)` for each that has any pixels.
template <class Visit>
void for_each_pass(const PngHeader& header, Visit visit) {
  if (!header.is_interlaced) return visit(Pass{0, 0, 1, 1}, header.size);
  constexpr Pass kAdam7[] = {{0, 0, 8, 8}, {4, 0, 8, 8}, {0, 4, 4, 8}, {2, 0, 4, 4},
                             {0, 2, 2, 4}, {1, 0, 2, 2}, {0, 1, 1, 2}};
  for (const Pass pass : kAdam7) {
    const Size size{(header.size.width - pass.x + pass.x_step - 1) / pass.x_step,
                    (header.size.height - pass.y + pass.y_step - 1) / pass.y_step};
    if (size.width > 0 && size.height > 0) visit(pass, size);
  }
}

// Puts a row of a pass into its columns of `out`, whose bits are zero there.
void spread(const uint8_t* row, int width, Pass pass, int pixel_bits, uint8_t* out) {
  const size_t bytes = pixel_bits / 8;
  if (pass.x_step == 1) {
    std::memcpy(out, row, (static_cast<size_t>(width) * pixel_bits + 7) / 8);
    return;
  }
  for (int i = 0, x = pass.x; i < width; ++i, x += pass.x_step) {
    if (const int bit = x * pixel_bits; bytes == 0) {
      out[bit / 8] |= small_sample(row, i, pixel_bits) << (8 - pixel_bits - bit % 8);
    }
    for (size_t k = 0; k < bytes; ++k) out[x * bytes + k] = row[i * bytes + k];
  }
}

}  // namespace

const PngHeader& PngDecoder::open(Bytes file) {
  header_ = read_png_chunks(file, inflater_, filtered_);
  stream_bytes_ = filtered_bytes_ = 0;
  for (const Bytes part : header_.data) stream_bytes_ += part.size;
  for_each_pass(header_, [&](Pass, Size size) {
    filtered_bytes_ += (1 + header_.row_bytes(size.width)) * size.height;
  });
  if (filtered_bytes_ > kMaxFilteredBytes) throw Refusal("the image is too large");
  // Before any memory is taken on the header's word.
  if (filtered_bytes_ > kMaxInflation * stream_bytes_) throw Refusal("the PNG is cut short");
  return header_;
}

const uint8_t* PngDecoder::inflate() {
  Bytes stream = header_.data.front();
  if (header_.data.size() > 1) {
    uint8_t* end = stream_.reserve(stream_bytes_);
    stream = {end, stream_bytes_};
    for (const Bytes part : header_.data) end = std::copy_n(part.data, part.size, end);
  }
  uint8_t* const filtered = filtered_.reserve(filtered_bytes_);
  if (inflater_.inflate(stream, filtered, filtered_bytes_) != filtered_bytes_) {
    throw Refusal("the PNG is cut short");
  }
  const uint8_t* row = filtered;
  for_each_pass(header_, [&](Pass, Size size) {
    const size_t stride = 1 + header_.row_bytes(size.width);
    for (int y = 0; y < size.height; ++y, row += stride) {
      if (*row > kPaethFilter) throw Refusal("the PNG names an unknown filter");
    }
  });
  return filtered;
}

template <class Use>
void PngDecoder::unfilter(const uint8_t* filtered, int width, int first, int end, size_t length,
                          Use use) {
  const size_t stride = 1 + header_.row_bytes(width), room = length + kUnfilterSlack;
  uint8_t *above = two_rows_.reserve(2 * room), *row = above + room;
  std::memset(above, 0, 2 * room);
  int y = first;
  while (y > 0 && filtered[y * stride] > kSubFilter) --y;  // The others need the row above.
  for (const int step = (header_.pixel_bits() + 7) / 8; y < end; ++y) {
    unfilter_row(filtered + y * stride, above, row, length, step);
    if (y >= first) use(y, row);
    std::swap(above, row);
  }
}

void PngDecoder::read_rows(uint8_t* out) {
  const uint8_t* filtered = inflate();
  const size_t stride = header_.row_bytes(header_.size.width);
  if (header_.is_interlaced) std::memset(out, 0, stride * header_.size.height);
  for_each_pass(header_, [&](Pass pass, Size size) {
    const size_t length = header_.row_bytes(size.width);
    unfilter(filtered, size.width, 0, size.height, length, [&](int y, const uint8_t* row) {
      spread(row, size.width, pass, header_.pixel_bits(),
             out + (pass.y + y * pass.y_step) * stride);
    });
    filtered += (1 + length) * size.height;
  });
}

View PngDecoder::decode(Rect region, Buffer& buffer) {
  const View result = buffer.image(region.size());
  const PngColours colours(header_);
  const auto convert = [&](int y, const uint8_t* row) {
    colours.convert(row, region.x, region.width, pixels_of(result, y - region.y));
  };
  const auto [width, height] = header_.size;
  const int end = region.y + region.height;
  if (header_.is_interlaced) {
    const size_t stride = header_.row_bytes(width);
    uint8_t* rows = deinterlaced_.reserve(stride * height);
    read_rows(rows);
    for (int y = region.y; y < end; ++y) convert(y, rows + y * stride);
  } else {
    unfilter(inflate(), width, region.y, end, header_.row_bytes(region.x + region.width), convert);
  }
  return result;
}

}  // namespace fastload

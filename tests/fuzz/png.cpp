// Feeds sound and mutated PNGs to our chunk reader and decoder. Sound files must be accepted, and
// whatever both we and libpng decode must have the same pixels. The two differ on which damage they
// pass over; tests/core/test_png.py compares that with Pillow.
#include "codecs/png.h"

#include <png.h>
#include <zlib.h>

#include <algorithm>

#include "fuzzing.h"

namespace fastload {
namespace {

using namespace std::string_literals;

long parsed = 0, decoded = 0, compared = 0;

struct Chunk {
  std::string type;
  File body;
};

// A file taken apart, so that a mutation can get past the checksums.
struct Parts {
  std::vector<Chunk> before, after;
  File rows;
};

File bytes_of(const std::string& text) { return File(text.begin(), text.end()); }

void append(File& file, const File& more) { file.insert(file.end(), more.begin(), more.end()); }

void append_number(File& file, uint32_t number) {
  for (int shift = 24; shift >= 0; shift -= 8) file.push_back(number >> shift);
}

File noise(size_t count, int levels = 256) {
  File bytes(count);
  for (uint8_t& byte : bytes) byte = below(levels) - levels / 2;
  return bytes;
}

File deflated(const File& data, File prefix = {}) {
  uLongf size = compressBound(data.size());
  File stream(size);
  compress2(stream.data(), &size, data.data(), data.size(), below(7));
  stream.resize(size);
  append(prefix, stream);
  return prefix;
}

// Any bytes are a valid row, once they follow a valid filter's number.
File random_rows(const PngHeader& header) {
  constexpr int kPasses[][4] = {{0, 0, 8, 8}, {4, 0, 8, 8}, {0, 4, 4, 8}, {2, 0, 4, 4},
                                {0, 2, 2, 4}, {1, 0, 2, 2}, {0, 1, 1, 2}, {0, 0, 1, 1}};
  File rows;
  const int levels = 1 << below(9);
  for (int pass = header.is_interlaced ? 0 : 7; pass < (header.is_interlaced ? 7 : 8); ++pass) {
    const auto [left, top, across, down] = kPasses[pass];
    int width = 0;
    for (int x = left; x < header.size.width; x += across) ++width;
    for (int y = top; width > 0 && y < header.size.height; y += down) {
      rows.push_back(below(5));
      append(rows, noise(header.row_bytes(width), levels));
    }
  }
  return rows;
}

Parts make_sound_parts() {
  constexpr int kKinds[][2] = {{0, 1}, {0, 2}, {0, 4}, {0, 8}, {0, 16}, {2, 8}, {2, 16}, {3, 1},
                               {3, 2}, {3, 4}, {3, 8}, {4, 8}, {4, 16}, {6, 8}, {6, 16}};
  const auto [colour, depth] = kKinds[below(std::size(kKinds))];
  const int longest = below(20) ? 1 << below(7) : 300;
  const PngHeader header{
      {1 + below(longest), 1 + below(longest)}, depth, colour, !below(3), {}, {}};
  File fields;
  append_number(fields, header.size.width);
  append_number(fields, header.size.height);
  append(fields, {uint8_t(depth), uint8_t(colour), 0, 0, header.is_interlaced});
  Parts parts{{{"IHDR", fields}}, {}, random_rows(header)};
  if (colour == 3) parts.before.push_back({"PLTE", noise(3 << depth)});
  if (colour <= 3 && below(2)) parts.before.push_back({"tRNS", noise(colour == 2 ? 6 : 2)});
  const Chunk metadata[] = {{"gAMA", noise(4)},
                            {"pHYs", noise(9)},
                            {"prVt", noise(below(9))},
                            {"tEXt", bytes_of("key\0text"s)},
                            {"zTXt", deflated(noise(99, 2), bytes_of("key\0\0"s))},
                            {"iCCP", deflated(noise(99, 2), bytes_of("name\0\0"s))},
                            {"iTXt", deflated(noise(99, 2), bytes_of("key\0\1\0en\0key\0"s))}};
  for (const Chunk& chunk : metadata) {
    if (!below(3)) (below(2) ? parts.before : parts.after).push_back(chunk);
  }
  parts.after.push_back({"IEND", {}});
  return parts;
}

void mutate(File& bytes) {
  if (bytes.empty()) return bytes.push_back(below(256));
  const auto at = bytes.begin() + below(bytes.size());
  switch (below(6)) {
    case 0:
      *at = below(2) ? below(256) : below(17);
      break;
    case 1:
      *at += below(2) ? 1 : -1;
      break;
    case 2:
      bytes.erase(at, at + 1 + below(std::min<size_t>(bytes.end() - at, 12)));
      break;
    case 3:
      bytes.insert(at, 1 + below(6), below(2) ? 0 : below(256));
      break;
    case 4:
      bytes.erase(at, bytes.end());
      break;
    default:
      *at ^= 1 << below(8);
  }
}

void mutate(std::vector<Chunk>& chunks) {
  const auto at = chunks.begin() + below(chunks.size());
  const Chunk other = chunks[below(chunks.size())];
  const int choice = below(8);
  if (choice == 0) at->type = other.type;
  if (choice == 1) at->type[below(4)] ^= 1 << below(8);
  if (choice == 2) chunks.insert(at, other);
  if (choice == 3 && chunks.size() > 1) chunks.erase(at);
  if (choice > 3) mutate(at->body);
}

File assemble(Parts parts, bool is_sound) {
  const int target = is_sound ? -1 : below(8);
  if (target == 0) mutate(parts.rows);
  std::vector<Chunk> chunks = parts.before;
  const File stream = deflated(parts.rows);
  for (auto at = stream.begin(); at < stream.end();) {
    const auto end = below(2) ? stream.end() : at + below(stream.end() - at + 1);
    chunks.push_back({"IDAT", {at, end}});
    at = end;
  }
  chunks.insert(chunks.end(), parts.after.begin(), parts.after.end());
  if (target == 1) mutate(chunks.front().body);
  for (int count = target > 2 ? 1 + below(3) : 0; count > 0; --count) mutate(chunks);
  File file = bytes_of("\x89PNG\r\n\x1a\n");
  for (const auto& [type, body] : chunks) {
    append_number(file, body.size());
    append(file, bytes_of(type));
    append(file, body);
    append_number(file, crc32(0, &file[file.size() - body.size() - 4], body.size() + 4));
  }
  if (target == 2) mutate(file);
  return File(file.begin(), file.end());  // With no spare capacity to hide an overrun.
}

// Rows of RGB at 16 bits a sample, without transparency. False after an error.
bool decode_with_libpng(const File& file, Size size, std::vector<File>& rows) {
  const auto fail = [](png_structp png, const char*) { png_longjmp(png, 1); };
  const auto ignore = [](png_structp, const char*) {};
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, ignore);
  png_infop info = png_create_info_struct(png);
  Bytes rest{file.data(), file.size()};
  png_set_read_fn(png, &rest, [](png_structp reader, uint8_t* out, size_t count) {
    Bytes& unread = *static_cast<Bytes*>(png_get_io_ptr(reader));
    if (count > unread.size) png_error(reader, "cut short");
    std::copy_n(unread.data, count, out);
    unread = {unread.data + count, unread.size - count};
  });
  rows.assign(size.height, File(6 * size.width));
  if (setjmp(png_jmpbuf(png))) return png_destroy_read_struct(&png, &info, nullptr), false;
  png_read_info(png, info);
  require(size == Size{int(png_get_image_width(png, info)), int(png_get_image_height(png, info))},
          "the sizes differ");
  png_set_expand_16(png);
  png_set_gray_to_rgb(png);
  png_set_strip_alpha(png);
  for (int passes = png_set_interlace_handling(png); passes > 0; --passes) {
    for (File& row : rows) png_read_row(png, row.data(), nullptr);
  }
  png_destroy_read_struct(&png, &info, nullptr);
  return true;
}

void compare(View ours, Rect region, const PngHeader& header, const std::vector<File>& theirs) {
  const bool is_clipped = header.colour == PngHeader::kGrey && header.depth == 16;
  for (int y = 0; y < region.height; ++y) {
    for (int i = 0; i < 3 * region.width; ++i) {
      const uint8_t* sample = &theirs[region.y + y][2 * (3 * region.x + i)];
      const int level = is_clipped ? std::min(255, sample[0] << 8 | sample[1]) : sample[0];
      require(ours.row(y)[i / 3 * kPixelBytes + i % 3] == level, "the pixels differ");
    }
  }
  ++compared;
}

void try_file(const File& file, bool is_sound) try {
  ++case_number;
  static PngDecoder decoder;  // Reused, so that anything left from the last file shows.
  static Buffer buffer;
  const PngHeader header = decoder.open({file.data(), file.size()});
  ++parsed;
  const auto [width, height] = header.size;
  File samples(header.row_bytes(width) * height);
  decoder.read_rows(samples.data());
  ++decoded;
  std::vector<File> theirs;
  const bool is_comparable = decode_with_libpng(file, header.size, theirs);
  require(is_comparable || !is_sound, "libpng rejected a sound file");
  const int x = below(width), y = below(height);
  for (const Rect region :
       {{x, y, 1 + below(width - x), 1 + below(height - y)}, whole(header.size)}) {
    decoder.open({file.data(), file.size()});
    const View ours = decoder.decode(region, buffer);
    if (is_comparable) compare(ours, region, header, theirs);
  }
} catch (const Refusal& refusal) {
  require(!is_sound, refusal.what());
}

}  // namespace
}  // namespace fastload

int main(int count, char** arguments) {
  using namespace fastload;
  repeat(count, arguments, [] {
    const Parts parts = make_sound_parts();
    for (int i = 0; i < 12; ++i) try_file(assemble(parts, i == 0), i == 0);
  });
  std::printf("%ld files, %ld headers accepted, %ld decoded, %ld regions compared\n", case_number,
              parsed, decoded, compared);
}

// Feeds sound and mutated JPEGs to our parser and decoder. Whatever they accept, libjpeg-turbo must
// decode without an error, to the same pixels. Sound files must be accepted.
#include "fuzzing.h"
#include "jpeg/baseline.h"
#include "jpeg/errors.h"
#include "jpeg/pillow_header.h"

namespace fastload {
namespace {

long parsed = 0, decoded = 0;

// Bands of flat colour, faint noise and full noise, for the shortest and the longest symbols.
File make_sound_file() {
  const int longest = below(8) ? 120 : 600;
  jpeg_error_mgr errors;
  jpeg_compress_struct info;
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* data = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &data, &size);
  info.image_width = 5 + below(longest);
  info.image_height = 1 + below(longest);
  info.input_components = below(5) ? 3 : 1;
  info.in_color_space = info.input_components == 3 ? JCS_RGB : JCS_GRAYSCALE;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, below(4) ? 1 + below(100) : 100, TRUE);
  info.comp_info[0].h_samp_factor = info.input_components == 3 ? 1 + below(2) : 1;
  info.comp_info[0].v_samp_factor = 1 + below(info.comp_info[0].h_samp_factor);
  info.optimize_coding = below(2);
  info.restart_interval = below(3) ? 0 : 1 + below(80);
  jpeg_start_compress(&info, TRUE);
  if (below(2)) {
    static constexpr uint8_t kResources[] =
        "Photoshop 3.0\0008BIM\4\4\1a\0\0\0\1b\0008BIM\4\5\0\0\0\0\0";
    jpeg_write_marker(&info, JPEG_APP0 + 13, kResources, sizeof kResources);
  }
  File row(info.image_width * info.input_components);
  for (int level = 0, noise = 30; info.next_scanline < info.image_height;) {
    if (below(20) == 0) level = below(256), noise = 1 << below(9);
    for (uint8_t& sample : row) sample = static_cast<uint8_t>(level + below(noise));
    uint8_t* pointer = row.data();
    jpeg_write_scanlines(&info, &pointer, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  const File file(data, data + size);
  std::free(data);
  return file;
}

File mutate(File file, size_t header_size) {
  for (int count = 1 + below(3); count > 0 && file.size() > 1; --count) {
    const size_t range = below(2) ? file.size() : std::min(file.size(), header_size);
    const auto at = file.begin() + below(range);
    switch (below(8)) {
      case 0:
        *at = below(256);
        break;
      case 1:
        *at += below(2) ? 1 : -1;
        break;
      case 2:  // Among a Huffman code's symbols, this leaves a valid code.
        std::swap(*at, at[below(std::min<size_t>(file.end() - at, 20))]);
        break;
      case 3:
        file.erase(at, at + below(std::min<size_t>(file.end() - at, 40)));
        break;
      case 4:
        file.insert(at, {0xff, static_cast<uint8_t>(below(2) ? 0xc0 + below(64) : 0)});
        break;
      case 5:
        file.erase(at + 1, file.end());
        if (below(2)) file.insert(file.end(), {0xff, 0xd9});
        break;
      case 6:
        std::fill_n(at, below(std::min<size_t>(file.end() - at, 64)), below(256));
        break;
      default:
        *at ^= 1 << below(8);
    }
  }
  return File(file.begin(), file.end());  // With no spare capacity to hide an overrun.
}

// Goes on after warnings, as Pillow does. Empty after an error.
std::optional<View> decode_with_libjpeg(const File& file, Buffer& buffer) {
  JpegErrors errors;
  errors.tolerate([](const jpeg_error_mgr& warning) { return warning.msg_code != JWRN_JPEG_EOF; });
  jpeg_decompress_struct info{};
  info.err = errors.manager();
  std::optional<View> image;
  try {
    errors.guard([&] {
      jpeg_create_decompress(&info);
      jpeg_mem_src(&info, file.data(), file.size());
      jpeg_read_header(&info, TRUE);
      info.out_color_space = JCS_EXT_RGBX;
      jpeg_start_decompress(&info);
      image = buffer.image({int(info.output_width), int(info.output_height)});
      while (info.output_scanline < info.output_height) {
        uint8_t* row = image->row(info.output_scanline);
        jpeg_read_scanlines(&info, &row, 1);
      }
      jpeg_finish_decompress(&info);
    });
  } catch (const Refusal&) {
    image.reset();
  }
  jpeg_destroy_decompress(&info);
  return image;
}

#ifdef FASTLOAD_X86
void compare_region(const JpegHeader& header, Rect region, std::optional<View> theirs,
                    bool is_sound) {
  static BaselineDecoder decoder;  // Reused, so that anything left from the last file shows.
  static Buffer buffer;
  const std::optional<View> ours = decoder.decode(header, region, buffer);
  require(ours || !is_sound, "gave up on a sound file");
  if (!ours) return;
  ++decoded;
  require(theirs.has_value(), "decoded a file that libjpeg cannot");
  for (int y = 0; y < region.height; ++y) {
    require(!std::memcmp(ours->row(y), theirs->crop(region).row(y), region.width * kPixelBytes),
            "the pixels differ");
  }
}
#endif

void try_file(const File& file, bool is_sound) {
  ++case_number;
  require(!pillow_rejects_header({file.data(), file.size()}) || !is_sound, "blamed a sound header");
  const std::optional<JpegHeader> header = read_baseline_header({file.data(), file.size()});
  require(header || !is_sound, "rejected a sound header");
  if (!header || int64_t{header->size.width} * header->size.height > 1 << 22) return;
  ++parsed;
  static Buffer buffer;
  const std::optional<View> theirs = decode_with_libjpeg(file, buffer);
  require(!theirs || theirs->size() == header->size, "the sizes differ");
  const uint8_t* end = find_end_of_image(header->scan);
  require(theirs || !end, "vouched for a file that libjpeg cannot decode");
  allow_simd(false);
  require(end == find_end_of_image(header->scan), "the portable search finds another end");
  allow_simd(true);
  for (int i = 0; i < 3; ++i) {
    const auto [width, height] = header->size;
    const int x = below(width), y = below(height);
    [[maybe_unused]] const Rect region =
        i ? Rect{x, y, 1 + below(width - x), 1 + below(height - y)} : whole(header->size);
    FASTLOAD_IF_AVX2(compare_region(*header, region, theirs, is_sound));
  }
}

}  // namespace
}  // namespace fastload

int main(int count, char** arguments) {
  using namespace fastload;
  repeat(count, arguments, [] {
    const File file = make_sound_file();
    try_file(file, true);
    const size_t header_size =
        file.size() - read_baseline_header({&file[0], file.size()})->scan.size;
    for (int i = 0; i < 20; ++i) try_file(mutate(file, header_size), false);
  });
  std::printf("%ld files, %ld headers accepted, %ld regions compared\n", case_number, parsed,
              decoded);
}

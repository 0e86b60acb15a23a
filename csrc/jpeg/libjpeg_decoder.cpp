#include "jpeg/libjpeg_decoder.h"

#include <algorithm>

#include "jpeg/library.h"
#include "jpeg/scan.h"

namespace fastload {
namespace {

// Padding between header segments and odd version fields are common and change no pixel.
bool is_harmless_in_header(const jpeg_error_mgr& warning) {
  return warning.msg_code != JWRN_JPEG_EOF;
}

bool is_harmless_in_scan(const jpeg_error_mgr& warning) {
  return warning.msg_code == JWRN_NOT_SEQUENTIAL;
}

// Grey, 4:4:4, 4:2:2 and 4:2:0: the layouts for which a partial decode is known to be exact.
bool has_common_sampling(const jpeg_decompress_struct& info) {
  for (int i = 1; i < info.num_components; ++i) {
    const jpeg_component_info& chroma = info.comp_info[i];
    if (chroma.h_samp_factor != 1 || chroma.v_samp_factor != 1) return false;
  }
  const int across = info.comp_info[0].h_samp_factor, down = info.comp_info[0].v_samp_factor;
  return across <= (info.num_components == 1 ? 1 : 2) && down <= across;
}

// A progressive file that lacks its last scans is smoothed, differently by each libjpeg version.
bool needs_block_smoothing(const jpeg_decompress_struct& info) {
  if (!info.coef_bits) return false;
  return std::any_of(info.coef_bits, info.coef_bits + info.num_components, [](const auto& bits) {
    return std::any_of(bits, bits + 10, [](int missing) { return missing != 0; });
  });
}

Rect with_margin(const jpeg_decompress_struct& info, Rect region) {
  const int width = static_cast<int>(info.image_width);
  if (!has_common_sampling(info)) return {0, 0, width, region.y + region.height};
  if (info.max_h_samp_factor == 1) return region;
  // Chroma upsampling looks at its neighbours, and changes method on very narrow strips.
  const int margin = region.width < 8 ? 8 : 2;
  const int left = std::max(0, region.x - margin);
  const int right = std::min(width, region.x + region.width + margin);
  return {left, region.y, right - left, region.height};
}

}  // namespace

Size LibjpegDecoder::open(Bytes bytes) {
  // A reused decoder would apply the last image's tables to one that lacks its own.
  jpeg_destroy_decompress(&info_);
  info_.err = errors_.manager();
  errors_.tolerate(is_harmless_in_header);
  errors_.guard([&] {
    jpeg_create_decompress(&info_);
    jpeg_mem_src(&info_, bytes.data, bytes.size);
    jpeg_read_header(&info_, TRUE);
  });
  errors_.tolerate(is_harmless_in_scan);
  return {static_cast<int>(info_.image_width), static_cast<int>(info_.image_height)};
}

const uint8_t* LibjpegDecoder::end_if_sound() {
  if (!is_plain_baseline() || info_.Ss != 0 || info_.Se != DCTSIZE2 - 1) return nullptr;
  const uint8_t* end = find_end_of_image(unread());
  // This is where libjpeg checks the tables.
  if (end) errors_.guard([&] { jpeg_start_decompress(&info_); });
  return end;
}

bool LibjpegDecoder::is_plain_baseline() const {
  const bool usual_colours =
      info_.jpeg_color_space == JCS_YCbCr || info_.jpeg_color_space == JCS_GRAYSCALE;
  if (!is_decodable() || !usual_colours || info_.progressive_mode || !has_common_sampling(info_) ||
      info_.comps_in_scan != info_.num_components || !has_end_marker(unread())) {
    return false;
  }
  return std::all_of(info_.comp_info, info_.comp_info + info_.num_components, [&](const auto& c) {
    if (c.quant_tbl_no >= NUM_QUANT_TBLS || c.dc_tbl_no > 1 || c.ac_tbl_no > 1) return false;
    const JQUANT_TBL* steps = info_.quant_tbl_ptrs[c.quant_tbl_no];
    return steps && *std::max_element(steps->quantval, steps->quantval + DCTSIZE2) <= 255 &&
           info_.dc_huff_tbl_ptrs[c.dc_tbl_no] && info_.ac_huff_tbl_ptrs[c.ac_tbl_no];
  });
}

void LibjpegDecoder::read_rows(View rows) {
  errors_.guard([&] {
    constexpr int kRowsAtOnce = 4;
    for (int y = 0; y < rows.height;) {
      JSAMPROW pointers[kRowsAtOnce];
      const int count = std::min(kRowsAtOnce, rows.height - y);
      for (int i = 0; i < count; ++i) pointers[i] = rows.row(y + i);
      const int read = static_cast<int>(jpeg_read_scanlines(&info_, pointers, count));
      if (read == 0) ERREXIT(&info_, JERR_INPUT_EOF);
      y += read;
    }
  });
}

View LibjpegDecoder::decode(Rect region, Buffer& buffer) {
  if (!is_decodable() ||
      (kIsOldLibjpeg && info_.num_components > 1 && !has_common_sampling(info_))) {
    throw Refusal("only Pillow decodes this kind of JPEG");
  }
  // Checked first, since decoding only the top rows would never notice a truncated file.
  if (!has_end_marker(unread())) throw Refusal("Premature end of JPEG file");
  const Rect wanted = with_margin(info_, region);
  JDIMENSION left = wanted.x, width = wanted.width;
  info_.out_color_space = JCS_EXT_RGBX;
  const bool is_plain = is_plain_baseline();
  errors_.guard([&] {
    jpeg_start_decompress(&info_);
    // Moves `left` back to a block boundary and widens `width` to match.
    if (width < info_.output_width) jpeg_crop_scanline(&info_, &left, &width);
  });
  if (needs_block_smoothing(info_)) throw Refusal("the progressive JPEG lacks its last scans");
  const bool uses_our_huffman =
      is_plain && huffman_.take_over(info_, static_cast<int>(left), static_cast<int>(left + width));
  // Our decoder has looked already, and several scans have been read to the end by now.
  const bool stops_early = wanted.y + wanted.height < static_cast<int>(info_.image_height);
  if (stops_early && !uses_our_huffman && !jpeg_has_multiple_scans(&info_) &&
      !find_end_of_image(unread())) {
    throw Refusal("Corrupt JPEG data: the image does not end with its scan");
  }
  if (wanted.y > 0) errors_.guard([&] { jpeg_skip_scanlines(&info_, wanted.y); });
  // libjpeg-turbo bypasses the cache when it writes aligned rows, which slows the resize after it.
  constexpr int kMisalignment = 4;
  const Rect place{kMisalignment, 0, static_cast<int>(width), wanted.height};
  const View rows = buffer.image({place.x + place.width, place.height}).crop(place);
  read_rows(rows);
  // Garbled data often decodes without complaint, but seldom ends just where the file does.
  const bool read_to_the_end = info_.output_scanline == info_.output_height;
  if (!uses_our_huffman && read_to_the_end) errors_.guard([&] { jpeg_finish_decompress(&info_); });
  if (uses_our_huffman &&
      (!huffman_.is_sound() || (read_to_the_end && !huffman_.used_all_data()))) {
    throw Refusal("Corrupt JPEG data: the scan does not fit the image");
  }
  return rows.crop(
      {region.x - static_cast<int>(left), region.y - wanted.y, region.width, region.height});
}

void LibjpegDecoder::check(Buffer& buffer) {
  info_.scale_denom = 8;  // One pixel a block: all of the entropy decoding and little else.
  errors_.guard([&] { jpeg_start_decompress(&info_); });
  View rows = buffer.image({static_cast<int>(info_.output_width), 1});
  rows.height = static_cast<int>(info_.output_height);
  rows.stride = 0;
  read_rows(rows);
  errors_.guard([&] { jpeg_finish_decompress(&info_); });
}

}  // namespace fastload

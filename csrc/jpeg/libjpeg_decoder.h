// Decodes part of any JPEG through libjpeg-turbo.
#pragma once

#include "base/image.h"
#include "jpeg/errors.h"
#include "jpeg/huffman.h"

namespace fastload {

// The methods are those of JpegDecoder, which describes them.
class LibjpegDecoder {
 public:
  LibjpegDecoder() = default;
  ~LibjpegDecoder() { jpeg_destroy_decompress(&info_); }
  LibjpegDecoder(const LibjpegDecoder&) = delete;
  LibjpegDecoder& operator=(const LibjpegDecoder&) = delete;

  Size open(Bytes bytes);

  bool is_decodable() const {
    const bool grey_or_colour = info_.num_components == 1 || info_.num_components == 3;
    return grey_or_colour && info_.data_precision == 8 && !info_.arith_code;
  }

  bool is_plain_baseline() const;

  // After open(), this runs from the first scan to the end of the file.
  Bytes unread() const { return {info_.src->next_input_byte, info_.src->bytes_in_buffer}; }

  const uint8_t* end_if_sound();

  Size chroma_block() const {
    if (info_.num_components == 1) return {};
    return {info_.max_h_samp_factor, info_.max_v_samp_factor};
  }

  View decode(Rect region, Buffer& buffer);

  void check(Buffer& buffer);

 private:
  void read_rows(View rows);

  HuffmanDecoder huffman_;
  JpegErrors errors_;
  jpeg_decompress_struct info_{};
};

}  // namespace fastload

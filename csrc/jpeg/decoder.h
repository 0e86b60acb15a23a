// Decodes part of a JPEG to exactly the pixels that Pillow gives when it decodes all of it.
#pragma once

#include "base/image.h"
#include "jpeg/errors.h"
#include "jpeg/huffman.h"

namespace fastload {

// Every method throws Refusal for data that is damaged or is not a JPEG.
class JpegDecoder {
 public:
  JpegDecoder() = default;
  ~JpegDecoder() { jpeg_destroy_decompress(&info_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  // Reads the header. `bytes` must outlive the one decode() or check() that may follow.
  Size open(Bytes bytes);

  // False for what only Pillow turns into RGB, such as CMYK.
  bool is_decodable() const {
    const bool grey_or_colour = info_.num_components == 1 || info_.num_components == 3;
    return grey_or_colour && info_.data_precision == 8 && !info_.arith_code;
  }

  // True for a whole, single-scan JPEG of the commonest kind, which every decoder reads alike.
  bool is_plain_baseline() const;

  // Where the end-of-image marker ends, if it is the first marker after this scan; else null.
  // Any other marker there may be an error, which decoding only the top rows would not reach.
  const uint8_t* end_of_image() const;

  // As end_of_image(), but null unless every libjpeg decodes all of the image without an error.
  // Damage inside a scan is no error: libjpeg warns and goes on. No decode() may follow.
  const uint8_t* end_if_sound();

  // The pixels that share one chroma sample in such a JPEG; 0 by 0 if it is grey.
  Size chroma_block() const {
    if (info_.num_components == 1) return {};
    return {info_.max_h_samp_factor, info_.max_v_samp_factor};
  }

  // The view lies in `buffer`.
  View decode(Rect region, Buffer& buffer);

  // Entropy-decodes the whole image, only to find errors.
  void check(Buffer& buffer);

 private:
  void read_rows(View rows);

  HuffmanDecoder huffman_;
  JpegErrors errors_;
  jpeg_decompress_struct info_{};
};

}  // namespace fastload

// Decodes part of an image file, in any format that the core reads, to Pillow's pixels.
#pragma once

#include "codecs/formats.h"
#include "codecs/png.h"
#include "codecs/webp.h"
#include "jpeg/decoder.h"

namespace fastload {

// Every method throws Refusal for data that is damaged or is in another format.
class ImageDecoder {
 public:
  // Reads the header. `bytes` must outlive the one decode() that may follow.
  Size open(Bytes bytes) {
    format_ = format_of(bytes);
    if (format_ == Format::kPng) return png_.open(bytes).size;
    return format_ == Format::kWebp ? webp_.open(bytes) : jpeg_.open(bytes);
  }

  // Null unless the open file is a JPEG.
  const JpegDecoder* jpeg() const { return format_ == Format::kJpeg ? &jpeg_ : nullptr; }

  // The view lies in `buffer`.
  View decode(Rect region, Buffer& buffer) {
    if (format_ == Format::kPng) return png_.decode(region, buffer);
    return format_ == Format::kWebp ? webp_.decode(region, buffer) : jpeg_.decode(region, buffer);
  }

 private:
  enum class Format { kJpeg, kPng, kWebp };

  // By content and not by name, as in Pillow. The JPEG decoder refuses what is none of them.
  static Format format_of(Bytes bytes) {
    if (png_in_use && is_png(bytes)) return Format::kPng;
    return webp_in_use && is_webp(bytes) ? Format::kWebp : Format::kJpeg;
  }

  Format format_ = Format::kJpeg;
  JpegDecoder jpeg_;
  PngDecoder png_;
  WebpDecoder webp_;
};

}  // namespace fastload

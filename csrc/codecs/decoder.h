// Decodes part of an image file, in any format that the core reads, to Pillow's pixels.
#pragma once

#include "jpeg/decoder.h"

namespace fastload {

// Every method throws Refusal for data that is damaged or is in another format.
class ImageDecoder {
 public:
  // Reads the header. `bytes` must outlive the one decode() that may follow.
  Size open(Bytes bytes) { return jpeg_.open(bytes); }

  // Null unless the open file is a JPEG.
  const JpegDecoder* jpeg() const { return &jpeg_; }

  // The view lies in `buffer`.
  View decode(Rect region, Buffer& buffer) { return jpeg_.decode(region, buffer); }

 private:
  JpegDecoder jpeg_;
};

}  // namespace fastload

// Decodes a still WebP to Pillow's pixels, by the calls to libwebp that lie behind Pillow's.
// In a build without that library, every method throws Refusal.
#pragma once

#include "base/image.h"

namespace fastload {

bool is_webp(Bytes file);

// Every method throws Refusal for a file that is damaged or animated.
class WebpDecoder {
 public:
  // `file` must outlive the one decode() that may follow.
  Size open(Bytes file);

  // The view lies in `buffer`. It decodes the whole image: WebP has no checksum, so only that finds
  // the damage on which Pillow raises.
  View decode(Rect region, Buffer& buffer);

 private:
  Bytes frame_;
  Size size_;
};

}  // namespace fastload

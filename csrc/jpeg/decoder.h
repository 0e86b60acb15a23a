// Decodes part of a JPEG to exactly the pixels that Pillow gives when it decodes all of it.
//
// Sound baseline files go to our own decoder, where the CPU allows. libjpeg-turbo takes the rest,
// and has the last word on any file in which ours finds something amiss.
#pragma once

#include <memory>
#include <optional>

#include "base/image.h"
#include "jpeg/baseline.h"
#include "jpeg/header.h"
#include "jpeg/libjpeg_decoder.h"

namespace fastload {

// Every method throws Refusal for data that is damaged or is not a JPEG.
class JpegDecoder {
 public:
  // Reads the header. `bytes` must outlive the one decode() or check() that may follow.
  Size open(Bytes bytes);

  // Null unless the file is of the kind that jpeg/header.h reads.
  const JpegHeader* baseline_header() const { return header_ ? &*header_ : nullptr; }

  // False for what only Pillow turns into RGB, such as CMYK.
  bool is_decodable() const { return header_ || libjpeg_.is_decodable(); }

  // True for a whole, single-scan JPEG of the commonest kind, which every decoder reads alike.
  bool is_plain_baseline() const;

  // Where the end-of-image marker ends, if it is the first marker after this scan; else null.
  // Any other marker there may be an error, which decoding only the top rows would not reach.
  const uint8_t* end_of_image() const;

  // As end_of_image(), but null unless every libjpeg decodes all of the image without an error.
  // Damage inside a scan is no error: libjpeg warns and goes on. No decode() may follow.
  const uint8_t* end_if_sound() { return header_ ? end_of_image() : libjpeg_.end_if_sound(); }

  // The pixels that share one chroma sample in such a JPEG; 0 by 0 if it is grey.
  Size chroma_block() const;

  // The view lies in `buffer`.
  View decode(Rect region, Buffer& buffer);

  // Entropy-decodes the whole image, only to find errors.
  void check(Buffer& buffer);

 private:
  Bytes file_;
  // While this is set, libjpeg has not seen the file's header.
  std::optional<JpegHeader> header_;
  std::unique_ptr<BaselineDecoder> baseline_;  // Made on first use, being 100 KB.
  LibjpegDecoder libjpeg_;
};

}  // namespace fastload

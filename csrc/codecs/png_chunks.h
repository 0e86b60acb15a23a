// Reads and checks a PNG's chunks. It accepts only still images that Pillow reads without an error
// and without special treatment, so it is stricter than Pillow wherever that is simpler.
#pragma once

#include <vector>

#include "base/image.h"
#include "codecs/inflater.h"

namespace fastload {

struct PngHeader {
  enum Colour { kGrey = 0, kRgb = 2, kPalette = 3, kGreyAlpha = 4, kRgba = 6 };

  Size size;
  int depth = 0;  // Bits a sample.
  int colour = kGrey;
  bool is_interlaced = false;
  Bytes palette;            // Three bytes a colour.
  std::vector<Bytes> data;  // The contents of the IDAT chunks, which make one zlib stream.

  int channels() const;
  int pixel_bits() const { return depth * channels(); }
  size_t row_bytes(int width) const { return (static_cast<size_t>(width) * pixel_bits() + 7) / 8; }
};

bool is_png(Bytes file);

// Throws Refusal. The result points into `file`. Compressed metadata is inflated into `scratch`.
PngHeader read_png_chunks(Bytes file, Inflater& inflater, Buffer& scratch);

}  // namespace fastload

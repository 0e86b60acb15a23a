// Decodes a PNG to exactly Pillow's pixels. All of its data is inflated and checked, so damage
// outside a region is found too; only what the region depends on is unfiltered.
#pragma once

#include "codecs/png_chunks.h"

namespace fastload {

// Every method throws Refusal for a file that is damaged, or that Pillow treats specially.
class PngDecoder {
 public:
  // `file` must outlive the one decode() or read_rows() that may follow.
  const PngHeader& open(Bytes file);

  // The view lies in `buffer`.
  View decode(Rect region, Buffer& buffer);

  // The samples as the file has them, but not filtered or interlaced: `height` rows of
  // `row_bytes(width)` bytes.
  void read_rows(uint8_t* out);

 private:
  // Gives the rows of every pass, each of which starts with a valid filter's number.
  const uint8_t* inflate();

  // Calls `use(y, row)` for rows `first` up to `end`, with their first `length` bytes unfiltered.
  template <class Use>
  void unfilter(const uint8_t* filtered, int width, int first, int end, size_t length, Use use);

  PngHeader header_;
  size_t stream_bytes_ = 0, filtered_bytes_ = 0;
  Inflater inflater_;
  Buffer stream_, filtered_, two_rows_, deinterlaced_;
};

}  // namespace fastload

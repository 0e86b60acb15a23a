#include "jpeg/decoder.h"

#include "jpeg/pillow_header.h"
#include "jpeg/scan.h"
#include "platform/simd.h"

namespace fastload {

Size JpegDecoder::open(Bytes bytes) {
  if (pillow_rejects_header(bytes)) throw Refusal("Corrupt JPEG data: a bad header segment");
  file_ = bytes;
  header_ = read_baseline_header(bytes);
  return header_ ? header_->size : libjpeg_.open(bytes);
}

bool JpegDecoder::is_plain_baseline() const {
  return header_ ? has_end_marker(header_->scan) : libjpeg_.is_plain_baseline();
}

const uint8_t* JpegDecoder::end_of_image() const {
  return find_end_of_image(header_ ? header_->scan : libjpeg_.unread());
}

Size JpegDecoder::chroma_block() const {
  if (!header_) return libjpeg_.chroma_block();
  return header_->component_count == 1 ? Size{} : header_->luma_blocks;
}

View JpegDecoder::decode(Rect region, Buffer& buffer) {
  if (header_) {
#ifdef FASTLOAD_X86
    if (use_avx2()) {
      if (!baseline_) baseline_ = std::make_unique<BaselineDecoder>();
      if (const auto view = baseline_->decode(*header_, region, buffer)) return *view;
    }
#endif
    libjpeg_.open(file_);
  }
  return libjpeg_.decode(region, buffer);
}

void JpegDecoder::check(Buffer& buffer) {
  if (header_) libjpeg_.open(file_);
  libjpeg_.check(buffer);
}

}  // namespace fastload

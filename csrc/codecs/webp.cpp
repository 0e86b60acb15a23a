#include "codecs/webp.h"

#include <string_view>

#ifdef FASTLOAD_WEBP
#include <webp/decode.h>
#include <webp/demux.h>
#endif

namespace fastload {

bool is_webp(Bytes file) {
  if (file.size < 16) return false;
  const std::string_view start(reinterpret_cast<const char*>(file.data), 16),
      kind = start.substr(8);
  return start.substr(0, 4) == "RIFF" &&
         (kind == "WEBPVP8 " || kind == "WEBPVP8L" || kind == "WEBPVP8X");
}

#ifdef FASTLOAD_WEBP

Size WebpDecoder::open(Bytes file) {
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(file.data, file.size, &features) != VP8_STATUS_OK) {
    throw Refusal("the WebP's header is damaged");
  }
  if (features.has_animation) throw Refusal("the WebP is animated");
  // Pillow reads every WebP as an animation, and so makes the demuxer's stricter checks.
  const WebPData data{file.data, file.size};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> demuxer(WebPDemux(&data),
                                                                     WebPDemuxDelete);
  WebPIterator frame;
  if (!demuxer || !WebPDemuxGetFrame(demuxer.get(), 1, &frame)) {
    throw Refusal("the WebP is damaged or cut short");
  }
  frame_ = {frame.fragment.bytes, frame.fragment.size};
  size_ = {features.width, features.height};
  const bool is_whole = frame.num_frames == 1 && Size{frame.width, frame.height} == size_;
  WebPDemuxReleaseIterator(&frame);
  if (!is_whole) throw Refusal("the WebP's frame is not its whole image");
  return size_;
}

View WebpDecoder::decode(Rect region, Buffer& buffer) {
  const View image = buffer.image(size_);
  const int stride = static_cast<int>(image.stride);
  if (!WebPDecodeRGBAInto(frame_.data, frame_.size, image.data, image.stride * image.height,
                          stride)) {
    throw Refusal("the WebP's data is damaged");
  }
  const View result = image.crop(region);
  for (int y = 0; y < result.height; ++y) {  // As from other sources, the fourth byte is constant.
    uint32_t* const pixels = pixels_of(result, y);
    for (int x = 0; x < result.width; ++x) pixels[x] &= 0xffffff;
  }
  return result;
}

#else

Size WebpDecoder::open(Bytes) { throw Refusal("this build has no libwebp"); }

View WebpDecoder::decode(Rect, Buffer&) { throw Refusal("this build has no libwebp"); }

#endif

}  // namespace fastload

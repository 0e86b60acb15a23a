// The image that the ops work on. Crops, one resize and a flip are only noted down until someone
// asks for pixels, so that just the part which survives them is decoded and resized.
//
// A canvas is one thread's scratch memory, used again for each sample. Views that it hands out
// last until the next call that changes it.
#pragma once

#include <vector>

#include "base/image.h"
#include "base/stage_clock.h"
#include "jpeg/decoder.h"
#include "pixels/erased_patch.h"
#include "pixels/packed_pixels.h"
#include "pixels/resize.h"

namespace fastload {

// Work not yet done, in the order in which it applies.
struct Geometry {
  Rect crop;
  Size resized;  // The crop's size when there is no resize.
  ResizeMethod method;
  Rect window;  // Within `resized`.
  bool mirrored = false;

  bool resizes() const { return resized != crop.size(); }
};

class Canvas {
 public:
  // The data must outlive the sample.
  void open(Bytes jpeg);
  void open(PackedPixels pixels);

  Size size() const { return pending_.window.size(); }
  const Geometry& pending() const { return pending_; }

  // Null once any pixels have been asked for.
  const JpegDecoder* undecoded_jpeg() const { return origin_ == Origin::kJpeg ? &jpeg_ : nullptr; }

  // `rect` must lie inside the image.
  void crop(Rect rect);
  void resize(Size size, ResizeMethod method);
  void mirror();
  void flip_vertically();

  // Does the pending work. The result may be changed in place.
  View pixels();

  // As pixels(), but leaves a flip pending, for callers that do it themselves or need none.
  View unmirrored_pixels();

  // As unmirrored_pixels(), without rounding the pending resize. No op may follow.
  FloatView unmirrored_fractions();

  // For ops that cannot work in place: fill a spare view from pixels(), then adopt it.
  View spare(Size size) { return buffers_[1 - current_].image(size); }
  void adopt(View spare_view);

  StageClock clock;
  // For any op to use while it runs.
  Buffer scratch;
  // To be painted over the output. They follow crops and flips, and nothing else.
  std::vector<Patch> patches;

 private:
  enum class Origin { kJpeg, kPacked, kPixels };

  void start(Origin origin, Size size);
  View fetch(Rect region);
  View fetch_for_resize();

  Origin origin_ = Origin::kPixels;
  JpegDecoder jpeg_;
  PackedPixels packed_;
  View pixels_;
  Geometry pending_;
  Resizer resizer_;
  Buffer buffers_[2];
  int current_ = 0;
};

}  // namespace fastload

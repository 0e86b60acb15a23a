// The image that the ops work on. Crops, one resize and a flip are only noted down until someone
// asks for pixels, so that just the part which survives them is decoded and resized.
//
// A canvas is one thread's scratch memory, used again for each sample. Views that it hands out
// last until the next call that changes it.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "base/image.h"
#include "base/stage_clock.h"
#include "codecs/decoder.h"
#include "pixels/apply.h"
#include "pixels/packed_pixels.h"
#include "pixels/patch.h"
#include "pixels/resize.h"

namespace fastload {

// `inner` is given from the corner of `outer`.
inline Rect within(Rect outer, Rect inner) {
  return {outer.x + inner.x, outer.y + inner.y, inner.width, inner.height};
}

// Work not yet done, in the order in which it applies.
struct Geometry {
  Rect crop;
  Size resized;  // The crop's size when there is no resize.
  ResizeMethod method;
  Rect window;  // Within `resized`.
  bool mirrored = false;
  bool was_mirrored = false;  // When the resize was noted, which changes its rounding.

  bool resizes() const { return resized != crop.size(); }
};

class Canvas;

// Notes down a canvas's work on pixels, so that it can be done elsewhere, such as on a GPU.
class Recorder {
 public:
  // For the canvas's pending crop and resize. The first call for a sample takes its image, too.
  virtual void crop_and_resize(Canvas& canvas, bool keeps_fractions) = 0;
  virtual void mirror() = 0;
  virtual void apply(const Edit& edit) = 0;

 protected:
  ~Recorder() = default;
};

class Canvas {
 public:
  // The data must outlive the sample.
  void open(Bytes file) { start(Origin::kFile, decoder_.open(file)); }

  void open(PackedPixels pixels) {
    packed_ = pixels;
    start(Origin::kPacked, pixels.size);
  }

  Size size() const { return pending_.window.size(); }
  const Geometry& pending() const { return pending_; }

  // Null for any other image, and once any pixels have been asked for.
  const JpegDecoder* undecoded_jpeg() const {
    return origin_ == Origin::kFile ? decoder_.jpeg() : nullptr;
  }

  // `rect` must lie inside the image.
  void crop(Rect rect) {
    if (rect.width < 1 || rect.height < 1) throw Refusal("the crop is empty");
    for (Patch& patch : patches) patch.crop(rect);
    if (pending_.mirrored) rect.x = size().width - rect.x - rect.width;
    if (pending_.resizes()) {
      pending_.window = within(pending_.window, rect);
      return;
    }
    // Narrowing the source, not the window, keeps a later resize from seeing outside the crop.
    pending_.crop = within(pending_.crop, rect);
    pending_.resized = rect.size();
    pending_.window = whole(rect.size());
  }

  void resize(Size target, ResizeMethod method) {
    if (target.width < 1 || target.height < 1) throw Refusal("the resized image is empty");
    if (target == size()) return;
    if (pending_.resizes()) settle();
    pending_.was_mirrored = pending_.mirrored;
    pending_.resized = target;
    pending_.method = method;
    pending_.window = whole(target);
  }

  void mirror() {
    pending_.mirrored = !pending_.mirrored;
    for (Patch& patch : patches) patch.rect.x = size().width - patch.rect.x - patch.rect.width;
  }

  void flip_vertically() {
    apply({Edit::kVerticalFlip});
    for (Patch& patch : patches) patch.rect.y = size().height - patch.rect.y - patch.rect.height;
  }

  void apply(const Edit& edit) {
    check_edit(edit, size());
    if (recorder) return record(edit);
    const View source = edit.ignores_mirroring() ? unmirrored_pixels() : pixels();
    const View target = edit.is_in_place() ? source : spare(edit.size);
    apply_edit(edit, source, target, scratch);
    if (!edit.is_in_place()) adopt(target);
  }

  // Hands all the pending work to the recorder. No op may follow.
  void record_rest(bool keeps_fractions) {
    if (keeps_fractions) leave_unrounded();
    record_geometry(keeps_fractions);
    record_mirroring();
  }

  // Does the pending work. The result may be changed in place.
  View pixels() {
    const View view = unmirrored_pixels();
    if (pending_.mirrored) {
      for (int y = 0; y < view.height; ++y) {
        std::reverse(pixels_of(view, y), pixels_of(view, y) + view.width);
      }
      pending_.mirrored = false;
    }
    return view;
  }

  // As pixels(), but leaves a flip pending, for callers that do it themselves or need none.
  View unmirrored_pixels() {
    if (pending_.resizes()) {
      const View source = fetch_for_resize();
      current_ = 1 - current_;
      pixels_ = resizer_.run(source, buffers_[current_]);
    } else {
      pixels_ = fetch(pending_.crop);
    }
    restart(Origin::kPixels, pixels_.size());
    return pixels_;
  }

  // As unmirrored_pixels(), without rounding the pending resize. No op may follow.
  FloatView unmirrored_fractions() {
    leave_unrounded();
    return resizer_.run_unrounded(fetch_for_resize(), buffers_[1 - current_]);
  }

  // Part of the image as it is before the pending work.
  View fetch(Rect region) {
    if (origin_ == Origin::kPixels) return pixels_.crop(region);
    if (origin_ == Origin::kRecorded) throw Refusal("the op has no form that can be recorded");
    clock.charge(kTransform);
    Buffer& buffer = buffers_[current_];
    const View view = origin_ == Origin::kFile ? decoder_.decode(region, buffer)
                                               : unpack(packed_, region, buffer);
    clock.charge(kDecode);
    return view;
  }

  // For ops that cannot work in place: fill a spare view from pixels(), then adopt it.
  View spare(Size size) { return buffers_[1 - current_].image(size); }

  void adopt(View spare_view) {
    current_ = 1 - current_;
    pixels_ = spare_view;
    start(Origin::kPixels, spare_view.size());
  }

  StageClock clock;
  // If set, work on pixels goes to it and is not done here.
  Recorder* recorder = nullptr;
  // For any op to use while it runs.
  Buffer scratch;
  // To be painted over the output. They follow crops and flips, and nothing else.
  std::vector<Patch> patches;

 private:
  enum class Origin { kFile, kPacked, kPixels, kRecorded };

  void start(Origin origin, Size size) {
    origin_ = origin;
    pending_ = {whole(size), size, {}, whole(size), false, false};
  }

  // Leaves only a flip pending.
  void restart(Origin origin, Size size) {
    const bool mirrored = pending_.mirrored;
    start(origin, size);
    pending_.mirrored = mirrored;
  }

  // Has the pending crop and resize done, here or by the recorder.
  void settle() {
    if (recorder) return record_geometry(false);
    unmirrored_pixels();
  }

  void leave_unrounded() {
    // If the resize on floats kept the size, an earlier resize is pending, which must round.
    if (pending_.method.passes != Passes::kUnrounded) settle();
    pending_.method.passes = Passes::kUnrounded;
  }

  void record_geometry(bool keeps_fractions) {
    recorder->crop_and_resize(*this, keeps_fractions);
    restart(Origin::kRecorded, size());
  }

  void record_mirroring() {
    if (std::exchange(pending_.mirrored, false)) recorder->mirror();
  }

  void record(const Edit& edit) {
    record_geometry(false);
    if (!edit.ignores_mirroring()) record_mirroring();
    recorder->apply(edit);
    if (!edit.is_in_place()) start(Origin::kRecorded, edit.size);
  }

  View fetch_for_resize() {
    const Rect needed = resizer_.plan(pending_.crop.size(), pending_.resized, pending_.window,
                                      pending_.method, pending_.was_mirrored);
    return fetch(within(pending_.crop, needed));
  }

  Origin origin_ = Origin::kPixels;
  ImageDecoder decoder_;
  PackedPixels packed_;
  View pixels_;
  Geometry pending_;
  Resizer resizer_;
  Buffer buffers_[2];
  int current_ = 0;
};

}  // namespace fastload

#include "ops/canvas.h"

#include <algorithm>

namespace fastload {
namespace {

Rect within(Rect outer, Rect inner) {
  return {outer.x + inner.x, outer.y + inner.y, inner.width, inner.height};
}

}  // namespace

void Canvas::start(Origin origin, Size size) {
  origin_ = origin;
  pending_ = {whole(size), size, {}, whole(size), false};
}

void Canvas::open(Bytes jpeg) { start(Origin::kJpeg, jpeg_.open(jpeg)); }

void Canvas::open(PackedPixels pixels) {
  packed_ = pixels;
  start(Origin::kPacked, pixels.size);
}

void Canvas::crop(Rect rect) {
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

void Canvas::mirror() {
  pending_.mirrored = !pending_.mirrored;
  for (Patch& patch : patches) patch.rect.x = size().width - patch.rect.x - patch.rect.width;
}

void Canvas::flip_vertically() {
  const View view = unmirrored_pixels();
  const std::ptrdiff_t bytes = std::ptrdiff_t{view.width} * kPixelBytes;
  for (int y = 0; y < view.height / 2; ++y) {
    std::swap_ranges(view.row(y), view.row(y) + bytes, view.row(view.height - 1 - y));
  }
  for (Patch& patch : patches) patch.rect.y = view.height - patch.rect.y - patch.rect.height;
}

void Canvas::resize(Size target, ResizeMethod method) {
  if (target.width < 1 || target.height < 1) throw Refusal("the resized image is empty");
  if (target == size()) return;
  // The other filters are symmetric, so a flip may wait until after them.
  const bool flip_must_come_first = pending_.mirrored && method.filter <= Filter::kBox;
  if (pending_.resizes()) unmirrored_pixels();
  if (flip_must_come_first) pixels();
  pending_.resized = target;
  pending_.method = method;
  pending_.window = whole(target);
}

View Canvas::fetch(Rect region) {
  if (origin_ == Origin::kPixels) return pixels_.crop(region);
  clock.charge(kTransform);
  Buffer& buffer = buffers_[current_];
  const View view =
      origin_ == Origin::kJpeg ? jpeg_.decode(region, buffer) : unpack(packed_, region, buffer);
  clock.charge(kDecode);
  return view;
}

View Canvas::fetch_for_resize() {
  const Rect needed =
      resizer_.plan(pending_.crop.size(), pending_.resized, pending_.window, pending_.method);
  return fetch(within(pending_.crop, needed));
}

View Canvas::unmirrored_pixels() {
  if (pending_.resizes()) {
    const View source = fetch_for_resize();
    current_ = 1 - current_;
    pixels_ = resizer_.run(source, buffers_[current_]);
  } else {
    pixels_ = fetch(pending_.crop);
  }
  const bool mirrored = pending_.mirrored;
  start(Origin::kPixels, pixels_.size());
  pending_.mirrored = mirrored;
  return pixels_;
}

FloatView Canvas::unmirrored_fractions() {
  // If the resize on floats kept the size, what is pending is an earlier resize, which must round.
  if (pending_.method.passes != Passes::kUnrounded) unmirrored_pixels();
  return resizer_.run_unrounded(fetch_for_resize(), buffers_[1 - current_]);
}

View Canvas::pixels() {
  const View view = unmirrored_pixels();
  if (pending_.mirrored) {
    for (int y = 0; y < view.height; ++y) {
      std::reverse(pixels_of(view, y), pixels_of(view, y) + view.width);
    }
    pending_.mirrored = false;
  }
  return view;
}

void Canvas::adopt(View spare_view) {
  current_ = 1 - current_;
  pixels_ = spare_view;
  start(Origin::kPixels, spare_view.size());
}

}  // namespace fastload

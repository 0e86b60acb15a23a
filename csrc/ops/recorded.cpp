// Ops that only deferred pixels use: the user's code has drawn their arguments already.
#include "ops/op.h"
#include "pixels/colour.h"

namespace fastload {
namespace {

// Rows become columns.
FASTLOAD_OP(transpose) {
  return [](Canvas& canvas, Rng&) {
    constexpr int kStrip = 16;  // One cache line of each target row at a time.
    const View source = canvas.pixels(), target = canvas.spare({source.height, source.width});
    for (int top = 0; top < source.height; top += kStrip) {
      const int bottom = std::min(top + kStrip, source.height);
      for (int x = 0; x < source.width; ++x) {
        for (int y = top; y < bottom; ++y) pixels_of(target, x)[y] = pixels_of(source, y)[x];
      }
    }
    canvas.adopt(target);
  };
}

// `levels` holds 256 new levels for each of the three channels.
FASTLOAD_OP(look_up) {
  LevelTables tables;
  const std::vector<double>& levels = spec.list("levels");
  if (levels.size() != 3 * 256) throw std::invalid_argument("look_up needs 768 levels");
  for (size_t i = 0; i < levels.size(); ++i) tables[i / 256][i % 256] = to_uint8(levels[i]);
  return [=](Canvas& canvas, Rng&) { look_up(canvas.unmirrored_pixels(), tables); };
}

}  // namespace
}  // namespace fastload

// An edit is one change to an image's pixels, with all that is random already drawn. The ops make
// edits, and the CPU or a GPU carries them out. GPU code reads this file too.
#pragma once

#include <cstdint>

#include "base/rect.h"

namespace fastload {

// Whose arithmetic: Pillow's, or that of either torchvision API on a uint8 tensor.
enum class Library { kPillow, kTensorV1, kTensorV2 };

// Torchvision's four padding modes.
enum class Border { kConstant, kEdge, kReflect, kSymmetric };

// Takes a point of the result to a point of the source. The first pixel's centre is (0.5, 0.5).
struct Affine {
  double xx = 1, xy = 0, x0 = 0;
  double yx = 0, yy = 1, y0 = 0;

  double x_of(double x, double y) const { return xx * x + xy * y + x0; }
  double y_of(double x, double y) const { return yx * x + yy * y + y0; }
};

enum class Sampling {
  kNearest,
  kBilinear,
  kBicubic,
  kTensorNearest,
  kTensorBilinear,        // Fades to black past the edge.
  kTensorBilinearFilled,  // The same, and then fades to the fill.
};

// A box of 2 * radius + 1 pixels, each weighing `inner`, and one more at each end that weighs
// `outer`. The weights are out of 2^24.
struct Box {
  int radius;
  uint32_t inner, outer;
};

struct Edit {
  enum Kind {
    // These work in place, and give the same result before or after a horizontal flip.
    kGrey,
    kBrightness,
    kContrast,
    kSaturation,
    kHue,          // `amount` is in turns, from -0.5 to 0.5.
    kPosterize,    // Keeps the highest `amount` bits of each level.
    kSolarize,     // Inverts the levels that are not below `amount`.
    kSolarizeAdd,  // Adds `amount` to the darker half of the levels.
    kAutocontrast,
    kEqualize,
    kBlur,     // Torchvision's Gaussian blur. `amount` is its sigma, and `size` its kernel's.
    kBoxBlur,  // Pillow's.
    kVerticalFlip,
    // This works in place.
    kFill,  // Paints `rect`.
    // These make a new image of `size`.
    kSharpness,
    kPad,  // The source goes to `rect`.
    kWarp,
  };

  Kind kind;
  Library library = Library::kPillow;
  double amount = 0;
  bool is_grey = false;  // The image stands for one channel, which is then its own luma.
  Size size{};
  Rect rect{};
  uint32_t fill = 0;  // A pixel.
  Border border = Border::kConstant;
  Sampling sampling = Sampling::kNearest;
  Affine map{};

  bool ignores_mirroring() const { return kind < kFill; }
  bool is_in_place() const { return kind <= kFill; }
};

// Where a position outside 0 to `length` takes its pixel from.
inline int fold_inside(int position, int length, Border border) {
  if (border == Border::kEdge || length == 1) {
    return position < 0 ? 0 : position < length ? position : length - 1;
  }
  const int repeated = border == Border::kSymmetric, period = 2 * (length - 1 + repeated);
  const int phase = (position % period + period) % period;
  return phase < length ? phase : period - phase - repeated;
}

}  // namespace fastload

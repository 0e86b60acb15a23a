// Shifts the hue of an image, by converting to hue, saturation and value, and back. The CPU's loops
// and the GPU's kernels both use this.
#pragma once

#include "pixels/edit.h"
#include "pixels/lanes.h"

namespace fastload {
inline namespace FASTLOAD_LANES {

struct Hsv {
  Floats hue, saturation, value;
};

// Pillow rounds hue and saturation down to bytes, in a mix of floats and doubles. These floats
// give its result for all 2^24 colours each way; most other orders of the operations do not.
struct PillowHue {
  // The hue is in sixths of a turn, from -1 to 5.
  Hsv from_pixels(Ints pixels) const {
    const Ints red = channel(pixels, 0), green = channel(pixels, 1), blue = channel(pixels, 2);
    const Ints top = at_least(at_least(red, green), blue);
    const Ints range = top - at_most(at_most(red, green), blue);
    const Ints is_red = mask(red == top), is_green = mask(green == top);
    // From the highest channel's own hue, it leans towards that of the next highest.
    const Ints start = ~is_red & (4 + 2 * is_green);
    const Ints lead = is_red ? green - blue : is_green ? blue - red : red - green;
    const Ints is_back = mask(lead < 0);
    const auto over = [](Ints above, Ints below) {
      return as<Floats>(above) / as<Floats>(at_least(below, Ints{} + 1));
    };
    const Floats short_by = over((is_back ? -range : range) - lead, range);
    return {as<Floats>(start + (is_back | 1)) - short_by, over(range * 255, top), as<Floats>(top)};
  }

  // A sixth of a turn is now 255.
  Hsv turn(const Hsv& colour) const {
    const Floats turns = colour.hue / 6 + (colour.hue < 0 ? Floats{} + 1 : Floats{});
    return {as<Floats>((as<Ints>(turns * 255) + steps) & 255) * 6,
            as<Floats>(as<Ints>(colour.saturation)), colour.value};
  }

  Ints to_pixels(const Hsv& colour) const {
    // A channel falls from the top as the hue leaves its own, by up to 255 of these.
    const Floats unit = colour.value * colour.saturation * (1.0f / 65025);
    const auto level = [&](Floats fall) {
      // Adding 2^23 rounds, and leaves the level in the low byte.
      return bit_cast<Naturals>(colour.value + 0x1p23f - unit * clamped_by_bits(fall, 0, 255));
    };
    return as<Ints>(level(510 - magnitude(colour.hue - 765)) |
                    level(magnitude(colour.hue - 510) - 255) << 8 |
                    level(magnitude(colour.hue - 1020) - 255) << 16);
  }

  int steps;
};

// In each sixth of the circle, one channel is highest, one lowest and one on its way between.
inline Ints arrange(Ints sixth, Ints high, Ints middle, Ints low) {
  const Ints red = ((sixth == 1) | (sixth == 4))   ? middle
                   : ((sixth == 2) | (sixth == 3)) ? low
                                                   : high;
  const Ints green = ((sixth == 0) | (sixth == 3)) ? middle : sixth > 3 ? low : high;
  const Ints blue = ((sixth == 2) | (sixth == 5)) ? middle : sixth < 2 ? low : high;
  return join(red, green, blue);
}

inline Floats fraction(Floats value) { return value - as<Floats>(as<Ints>(value)); }

// Torch stays in floats from 0 to 1, and rounds down at the end. v1 divides where v2 multiplies.
template <bool kIsV1>
struct TensorHue {
  static Floats over(Floats value, float by) { return kIsV1 ? value / by : value * (1 / by); }

  // The hue is in sixths of a turn.
  Hsv from_pixels(Ints pixels) const {
    const Floats red = over(levels(pixels, 0), 255), green = over(levels(pixels, 1), 255);
    const Floats blue = over(levels(pixels, 2), 255), one = Floats{} + 1;
    const Floats top = at_least(at_least(red, green), blue);
    const Floats range = top - at_most(at_most(red, green), blue);
    const Ints is_red = mask(red == top), is_green = mask(green == top);
    const Floats divisor = range > 0 ? range : one;
    const Floats start = is_red ? Floats{} : is_green ? Floats{} + 2 : Floats{} + 4;
    const Floats plus = (top - (is_red ? blue : is_green ? red : green)) / divisor;
    const Floats minus = (top - (is_red ? green : is_green ? blue : red)) / divisor;
    return {start + plus - minus, range / (top > 0 ? top : one), top};
  }

  Hsv turn(const Hsv& colour) const {
    const Floats hue = fraction(over(colour.hue, 6) + 1) + turns;
    return {fraction(hue < 0 ? hue + 1 : hue) * 6, colour.saturation, colour.value};
  }

  Ints to_pixels(const Hsv& colour) const {
    const Ints sixth = as<Ints>(colour.hue);
    const Floats along = fraction(colour.hue), saturation = colour.saturation;
    const Floats falling = 1 - saturation * along;
    const Floats rising =
        kIsV1 ? 1 - saturation * (1 - along) : saturation * along + (1 - saturation);
    const auto level = [&](Floats share) { return as<Ints>(share * colour.value * 255.999f); };
    return arrange(sixth, level(Floats{} + 1), level((sixth & 1) == 1 ? falling : rising),
                   level(1 - saturation));
  }

  float turns;
};

// Calls `use` with the library's steps: from_pixels(), turn() and to_pixels().
template <class Use>
void with_hue(double turns, Library library, Use use) {
  const auto share = static_cast<float>(turns);
  if (library == Library::kPillow) use(PillowHue{static_cast<int>(turns * 255)});
  if (library == Library::kTensorV1) use(TensorHue<true>{share});
  if (library == Library::kTensorV2) use(TensorHue<false>{share});
}

}  // namespace FASTLOAD_LANES
}  // namespace fastload

// Shifts the hue of an image, by converting to hue, saturation and value, and back.
#include "pixels/colour.h"
#include "pixels/vectors.h"

namespace fastload {
namespace {

// Pillow rounds hue and saturation down to bytes, in a mix of floats and doubles. These floats
// give its result for all 2^24 colours each way; most other orders of the operations do not.
Ints turn_bytes(Ints pixels, int steps) {
  const Floats red = levels(pixels, 0), green = levels(pixels, 1), blue = levels(pixels, 2);
  const Floats top = at_least(at_least(red, green), blue), one = Floats{} + 1;
  const Floats range = top - at_most(at_most(red, green), blue);
  const Ints is_red = red == top, is_green = green == top;
  // In sixths of a turn, from the highest channel's own hue towards that of the next highest.
  const Floats start = is_red ? Floats{} : is_green ? Floats{} + 2 : Floats{} + 4;
  const Floats lead = is_red ? green - blue : is_green ? blue - red : red - green;
  const Ints sign = reinterpret_cast<Ints>(lead) & INT32_MIN;
  const auto towards = [sign](Floats value) {
    return reinterpret_cast<Floats>(reinterpret_cast<Ints>(value) ^ sign);
  };
  const Floats short_by = (range - magnitude(lead)) / at_least(range, one);
  const Floats sixths = start + towards(one) - towards(short_by);
  const Floats turns = sixths / 6 + (sixths < 0 ? one : Floats{});
  const Floats hue = as<Floats>((as<Ints>(turns * 255) + steps) & 255) * 6;
  const Floats saturation = as<Floats>(as<Ints>(range * 255 / at_least(top, one)));

  // A channel falls from the top as the hue leaves its own, by up to 255 of these.
  const Floats unit = top * saturation * (1.0f / 65025);
  const auto level = [&](Floats fall) {
    // Adding 2^23 rounds, and leaves the level in the low byte.
    return reinterpret_cast<Naturals>(top + 0x1p23f - unit * clamped(fall, 0, 255));
  };
  return as<Ints>(level(510 - magnitude(hue - 765)) | level(magnitude(hue - 510) - 255) << 8 |
                  level(magnitude(hue - 1020) - 255) << 16);
}

// In each sixth of the circle, one channel is highest, one lowest and one on its way between.
Ints arrange(Ints sixth, Ints high, Ints middle, Ints low) {
  const Ints red = ((sixth == 1) | (sixth == 4))   ? middle
                   : ((sixth == 2) | (sixth == 3)) ? low
                                                   : high;
  const Ints green = ((sixth == 0) | (sixth == 3)) ? middle : sixth > 3 ? low : high;
  const Ints blue = ((sixth == 2) | (sixth == 5)) ? middle : sixth < 2 ? low : high;
  return join(red, green, blue);
}

Floats fraction(Floats value) { return value - as<Floats>(as<Ints>(value)); }

// Torch stays in floats from 0 to 1, and rounds down at the end. v1 divides where v2 multiplies.
template <bool kIsV1>
Ints turn_floats(Ints pixels, float turns) {
  const auto over = [](Floats value, float by) { return kIsV1 ? value / by : value * (1 / by); };
  const Floats red = over(levels(pixels, 0), 255), green = over(levels(pixels, 1), 255);
  const Floats blue = over(levels(pixels, 2), 255), one = Floats{} + 1;
  const Floats top = at_least(at_least(red, green), blue);
  const Floats range = top - at_most(at_most(red, green), blue);
  const Ints is_red = red == top, is_green = green == top;
  const Floats divisor = range > 0 ? range : one, saturation = range / (top > 0 ? top : one);
  const Floats start = is_red ? Floats{} : is_green ? Floats{} + 2 : Floats{} + 4;
  const Floats plus = (top - (is_red ? blue : is_green ? red : green)) / divisor;
  const Floats minus = (top - (is_red ? green : is_green ? blue : red)) / divisor;
  const Floats hue = fraction(over(start + plus - minus, 6) + 1) + turns;

  const Floats sixths = fraction(hue < 0 ? hue + 1 : hue) * 6, along = fraction(sixths);
  const Ints sixth = as<Ints>(sixths);
  const Floats falling = 1 - saturation * along;
  const Floats rising =
      kIsV1 ? 1 - saturation * (1 - along) : saturation * along + (1 - saturation);
  const auto level = [&](Floats share) { return as<Ints>(share * top * 255.999f); };
  return arrange(sixth, level(one), level((sixth & 1) == 1 ? falling : rising),
                 level(1 - saturation));
}

}  // namespace

void adjust_hue(View image, double turns, Library library) {
  if (!(turns >= -0.5 && turns <= 0.5)) throw Refusal("hue_factor is not in [-0.5, 0.5]");
  const auto steps = static_cast<int>(turns * 255);
  const auto share = static_cast<float>(turns);
  if (library == Library::kPillow) {
    change_pixels(image, [=](Ints pixels) { return turn_bytes(pixels, steps); });
  } else if (library == Library::kTensorV1) {
    change_pixels(image, [=](Ints pixels) { return turn_floats<true>(pixels, share); });
  } else {
    change_pixels(image, [=](Ints pixels) { return turn_floats<false>(pixels, share); });
  }
}

}  // namespace fastload

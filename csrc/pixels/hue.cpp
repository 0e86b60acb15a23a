// Shifts the hue of an image, by converting to hue, saturation and value, and back.
#include "pixels/colour.h"
#include "pixels/vectors.h"

namespace fastload {
namespace {

// A colour's largest and smallest channels, and its hue in sixths of a turn: start + plus - minus.
struct Hsv {
  Hsv(Floats red, Floats green, Floats blue)
      : top(at_least(at_least(red, green), blue)), range(top - at_most(at_most(red, green), blue)) {
    const Ints is_red = red == top, is_green = green == top;
    const Floats divisor = range > 0 ? range : Floats{} + 1;
    start = is_red ? Floats{} : is_green ? Floats{} + 2 : Floats{} + 4;
    plus = (top - (is_red ? blue : is_green ? red : green)) / divisor;
    minus = (top - (is_red ? green : is_green ? blue : red)) / divisor;
    saturation = range / (top > 0 ? top : Floats{} + 1);
  }

  Floats top, range, start, plus, minus, saturation;
};

// In each sixth of the circle, one channel is highest, one lowest and one on its way between.
Ints arrange(Ints sixth, Ints high, Ints middle, Ints low) {
  const Ints red = ((sixth == 1) | (sixth == 4))   ? middle
                   : ((sixth == 2) | (sixth == 3)) ? low
                                                   : high;
  const Ints green = ((sixth == 0) | (sixth == 3)) ? middle : sixth > 3 ? low : high;
  const Ints blue = ((sixth == 2) | (sixth == 5)) ? middle : sixth < 2 ? low : high;
  return join(red, green, blue);
}

// Pillow rounds hue and saturation down to bytes. A step of hue is up to six levels, so the mix of
// floats and doubles before that rounding has to be Pillow's own.
Ints turn_bytes(Ints pixels, int steps) {
  const Hsv colour(levels(pixels, 0), levels(pixels, 1), levels(pixels, 2));
  const Floats sixths =
      as<Floats>(as<Doubles>(colour.start) + as<Doubles>(colour.plus) - as<Doubles>(colour.minus));
  const Floats wrap = sixths < 0 ? Floats{} + 1 : Floats{};
  const Floats turns = as<Floats>(as<Doubles>(sixths) * (1.0 / 6) + as<Doubles>(wrap));
  const Ints hue = (as<Ints>(as<Doubles>(turns) * 255.0) + steps) & 255;
  const Floats saturation = as<Floats>(as<Ints>(as<Doubles>(colour.saturation) * 255.0));

  const Ints around = hue == 255 ? Ints{} : hue * 6;
  const Ints sixth = (around * 257 + 257) >> 16;  // Divides by 255.
  const Ints along = around - sixth * 255;
  const Floats fall = as<Floats>((sixth & 1) == 1 ? along : 255 - along);
  const Doubles middle = as<Doubles>(colour.top * (65025 - saturation * fall)) * (1.0 / 65025);
  const Floats low = colour.top * (255 - saturation) * (1.0f / 255);
  return arrange(sixth, as<Ints>(colour.top), as<Ints>(middle + 0.5), as<Ints>(low + 0.5f));
}

// Torch stays in floats from 0 to 1, and rounds down at the end.
Ints turn_floats(Ints pixels, float turns) {
  const auto unit = [&](int c) { return levels(pixels, c) * (1.0f / 255); };
  const auto fraction = [](Floats value) { return value - as<Floats>(as<Ints>(value)); };
  const Hsv colour(unit(0), unit(1), unit(2));
  const Floats hue = fraction((colour.start + colour.plus - colour.minus) * (1.0f / 6) + 1) + turns;
  const Floats sixths = fraction(hue < 0 ? hue + 1 : hue) * 6;
  const Ints sixth = as<Ints>(sixths);
  const Floats fall = (sixth & 1) == 1 ? fraction(sixths) : 1 - fraction(sixths);
  const auto level = [&](Floats share) { return as<Ints>(share * colour.top * 255.999f); };
  return arrange(sixth, level(Floats{} + 1), level(1 - colour.saturation * fall),
                 level(1 - colour.saturation));
}

}  // namespace

void adjust_hue(View image, double turns, Library library) {
  if (!(turns >= -0.5 && turns <= 0.5)) throw Refusal("hue_factor is not in [-0.5, 0.5]");
  if (library == Library::kPillow) {
    const auto steps = static_cast<int>(turns * 255);
    change_pixels(image, [=](Ints pixels) { return turn_bytes(pixels, steps); });
  } else {
    const auto share = static_cast<float>(turns);
    change_pixels(image, [=](Ints pixels) { return turn_floats(pixels, share); });
  }
}

}  // namespace fastload

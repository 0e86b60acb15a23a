// The ways to draw an op's magnitude. fastload/_recipe/rules/arguments.py describes them.
#include <algorithm>

#include "ops/op.h"

namespace fastload {
namespace {

// As in timm: a level from 0 to 10, with noise added, is mapped linearly to a magnitude.
Magnitude by_level(const OpSpec& spec) {
  const double level = spec.number("level"), noise = spec.number("noise");
  const double top = spec.number("top_level");
  const double gain = spec.number("gain"), offset = spec.number("offset");
  const double low = spec.number("limits", 0), high = spec.number("limits", 1);
  const bool is_whole = spec.integer("is_whole"), is_signed = spec.integer("is_signed");
  return [=](Rng& rng) {
    const double drawn = std::isinf(noise) ? rng.uniform(0, level) : level + noise * rng.normal();
    double change = std::max(0.0, std::min(drawn, top)) / 10 * gain;
    if (is_whole) change = std::trunc(change);
    if (is_signed && rng.chance(0.5)) change = -change;
    return std::max(low, std::min(offset + change, high));
  };
}

}  // namespace

Magnitude magnitude_of(const OpSpec& spec) {
  if (spec.numbers.count("then_up_to")) {
    // Between a constant and a multiple of the level's magnitude.
    const double low = spec.number("then_up_to", 0), times = spec.number("then_up_to", 1);
    return [=, first = by_level(spec)](Rng& rng) { return rng.uniform(low, times * first(rng)); };
  }
  if (spec.numbers.count("level")) return by_level(spec);
  if (spec.numbers.count("between")) return spec.range("between");
  if (spec.list("one_of").empty()) throw std::invalid_argument(spec.name + " needs a magnitude");
  return [values = spec.list("one_of")](Rng& rng) {
    return values[rng.below(static_cast<int>(values.size()))];
  };
}

}  // namespace fastload

#include "ops/op.h"

namespace fastload {

double OpSpec::number(const std::string& key, size_t position) const {
  const std::vector<double>& values = list(key);
  if (position >= values.size()) throw std::invalid_argument(name + " needs a longer " + key);
  return values[position];
}

int OpSpec::integer(const std::string& key, size_t position) const {
  const double value = number(key, position);
  if (!(std::abs(value) < 1e9)) throw std::invalid_argument(name + " has too large a " + key);
  return static_cast<int>(value);
}

uint32_t OpSpec::pixel(const std::string& key) const {
  return (integer(key, 0) & 255) | (integer(key, 1) & 255) << 8 | (integer(key, 2) & 255) << 16;
}

Rect random_place(Size part, Size image, Rng& rng) {
  const int y = rng.below(image.height - part.height + 1);
  const int x = rng.below(image.width - part.width + 1);
  return {x, y, part.width, part.height};
}

Op make_op(const OpSpec& spec) {
  static const OpFactories families[] = {colour_ops(), control_ops(), erase_ops(), geometry_ops(),
                                         warp_ops()};
  for (const OpFactories& family : families) {
    if (family.count(spec.name)) return family.at(spec.name)(spec);
  }
  throw std::invalid_argument("the core has no '" + spec.name + "'");
}

}  // namespace fastload

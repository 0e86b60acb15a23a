#include "ops/op.h"

#include <stdexcept>

namespace fastload {
namespace {

template <class Map>
const typename Map::mapped_type& find(const Map& map, const std::string& key,
                                      const std::string& owner) {
  const auto found = map.find(key);
  if (found == map.end()) throw std::invalid_argument(owner + " has no '" + key + "'");
  return found->second;
}

OpFactories all_ops() {
  OpFactories all;
  for (OpFactories group : {colour_ops(), control_ops(), erase_ops(), geometry_ops(), warp_ops()}) {
    all.merge(group);
  }
  return all;
}

}  // namespace

const std::vector<double>& OpSpec::list(const std::string& key) const {
  return find(numbers, key, name);
}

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

const std::string& OpSpec::word(const std::string& key) const { return find(words, key, name); }

uint32_t OpSpec::pixel(const std::string& key) const {
  return (integer(key, 0) & 255) | (integer(key, 1) & 255) << 8 | (integer(key, 2) & 255) << 16;
}

Rect anywhere(Size part, Size image, Rng& rng) {
  const int y = rng.below(image.height - part.height + 1);
  const int x = rng.below(image.width - part.width + 1);
  return {x, y, part.width, part.height};
}

Op make_op(const OpSpec& spec) {
  static const OpFactories factories = all_ops();
  return find(factories, spec.name, "the core")(spec);
}

}  // namespace fastload

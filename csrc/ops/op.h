// An op is one step of a transform, such as a random crop. This builds one from its description,
// which fastload/_recipe makes.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/rng.h"
#include "ops/canvas.h"

namespace fastload {

// Shared by all threads, so it keeps no state. It throws Refusal where torchvision would raise.
using Op = std::function<void(Canvas&, Rng&)>;

// Calling it draws a number between its ends.
struct Range {
  double low, high;
  double operator()(Rng& rng) const { return rng.uniform(low, high); }
};

// The C++ side of `Op` in fastload/_recipe/op.py. Missing arguments throw std::invalid_argument.
struct OpSpec {
  std::string name;
  std::map<std::string, std::vector<double>> numbers;
  std::map<std::string, std::string> words;
  std::vector<OpSpec> children;

  const std::vector<double>& list(const std::string& key) const { return find(numbers, key); }
  const std::string& word(const std::string& key) const { return find(words, key); }
  Range range(const std::string& key) const { return {number(key, 0), number(key, 1)}; }

  double number(const std::string& key, size_t position = 0) const {
    const std::vector<double>& values = list(key);
    if (position >= values.size()) throw std::invalid_argument(name + " needs a longer " + key);
    return values[position];
  }

  int integer(const std::string& key, size_t position = 0) const {
    const double value = number(key, position);
    if (!(std::abs(value) < 1e9)) throw std::invalid_argument(name + " has too large a " + key);
    return static_cast<int>(value);
  }

  // The option that the word for `key` names.
  template <class T>
  T choice(const std::string& key, std::initializer_list<std::pair<const char*, T>> options) const {
    for (const auto& [option, value] : options) {
      if (word(key) == option) return value;
    }
    throw std::invalid_argument(name + " has no " + key + " named " + word(key));
  }

  // Three levels, as the four bytes of a pixel.
  uint32_t pixel(const std::string& key) const {
    return (integer(key, 0) & 255) | (integer(key, 1) & 255) << 8 | (integer(key, 2) & 255) << 16;
  }

 private:
  template <class T>
  const T& find(const std::map<std::string, T>& map, const std::string& key) const {
    if (!map.count(key)) throw std::invalid_argument(name + " has no '" + key + "'");
    return map.at(key);
  }
};

// The function that builds each op, by name. Filled while the extension loads.
// A function, since other files fill it as the library loads, in an order that the linker chooses.
inline auto& op_builders() {
  static std::map<std::string, Op (*)(const OpSpec&)> builders;
  return builders;
}

// Defines and registers the op `name`. The body is that of `Op make_<name>(const OpSpec& spec)`.
#define FASTLOAD_OP(name)                                                                    \
  Op make_##name(const OpSpec& spec);                                                        \
  [[maybe_unused]] const bool has_##name = op_builders().emplace(#name, make_##name).second; \
  Op make_##name([[maybe_unused]] const OpSpec& spec)

inline Op make_op(const OpSpec& spec) {
  if (op_builders().count(spec.name)) return op_builders().at(spec.name)(spec);
  throw std::invalid_argument("the core has no '" + spec.name + "'");
}

// Draws how strongly an op acts on one sample: its angle, factor or shift.
using Magnitude = std::function<double(Rng&)>;
Magnitude magnitude_of(const OpSpec& spec);

// `part` must fit inside `image`.
inline Rect random_place(Size part, Size image, Rng& rng) {
  const int y = rng.below(image.height - part.height + 1);
  const int x = rng.below(image.width - part.width + 1);
  return {x, y, part.width, part.height};
}

}  // namespace fastload

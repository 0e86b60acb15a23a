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
  double number(const std::string& key, size_t position = 0) const;
  int integer(const std::string& key, size_t position = 0) const;
  Range range(const std::string& key) const { return {number(key, 0), number(key, 1)}; }
  const std::string& word(const std::string& key) const { return find(words, key); }
  // The option that the word for `key` names.
  template <class T>
  T choice(const std::string& key, std::initializer_list<std::pair<const char*, T>> options) const {
    for (const auto& [option, value] : options) {
      if (word(key) == option) return value;
    }
    throw std::invalid_argument(name + " has no " + key + " named " + word(key));
  }
  // Three levels, as the four bytes of a pixel.
  uint32_t pixel(const std::string& key) const;

 private:
  template <class T>
  const T& find(const std::map<std::string, T>& map, const std::string& key) const {
    if (!map.count(key)) throw std::invalid_argument(name + " has no '" + key + "'");
    return map.at(key);
  }
};

using OpFactories = std::map<std::string, Op (*)(const OpSpec&)>;

Op make_op(const OpSpec& spec);

// Draws how strongly an op acts on one sample: its angle, factor or shift.
using Magnitude = std::function<double(Rng&)>;
Magnitude magnitude_of(const OpSpec& spec);

// `part` must fit inside `image`.
Rect random_place(Size part, Size image, Rng& rng);

// The ops by name, one family for each file.
OpFactories colour_ops();
OpFactories control_ops();
OpFactories erase_ops();
OpFactories geometry_ops();
OpFactories warp_ops();

}  // namespace fastload

// A step of a recipe, and how to build one from its description in fastload/_recipe.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/rng.h"
#include "ops/canvas.h"

namespace fastload {

// Shared by all threads, so it keeps no state. It throws Refusal where torchvision would raise.
using Op = std::function<void(Canvas&, Rng&)>;

// The C++ side of `Op` in fastload/_recipe/op.py. Missing arguments throw std::invalid_argument.
struct OpSpec {
  std::string name;
  std::map<std::string, std::vector<double>> numbers;
  std::map<std::string, std::string> words;
  std::vector<OpSpec> children;

  const std::vector<double>& list(const std::string& key) const;
  double number(const std::string& key, size_t position = 0) const;
  int integer(const std::string& key, size_t position = 0) const;
  const std::string& word(const std::string& key) const;
  // Three levels, as the four bytes of a pixel.
  uint32_t pixel(const std::string& key) const;
};

using OpFactories = std::map<std::string, Op (*)(const OpSpec&)>;

Op make_op(const OpSpec& spec);

// A place for `part`, which must fit, inside `image`.
Rect anywhere(Size part, Size image, Rng& rng);

// One for each ops_*.cpp.
OpFactories colour_ops();
OpFactories control_ops();
OpFactories erase_ops();
OpFactories geometry_ops();
OpFactories warp_ops();

}  // namespace fastload

// Reads memory as another type. GPU code reads this file too.
#pragma once

#include <cstring>

namespace fastload {

// Reads a value from memory of any type and alignment.
template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Keeps the bits.
template <class To, class From>
To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return load<To>(&value);
}

}  // namespace fastload

// Sizes and rectangles, in pixels. GPU code reads this file too, so it includes nothing.
#pragma once

namespace fastload {

struct Size {
  int width = 0;
  int height = 0;

  bool operator==(const Size& other) const {
    return width == other.width && height == other.height;
  }
  bool operator!=(const Size& other) const { return !(*this == other); }
};

struct Rect {
  int x = 0;
  int y = 0;
  int width = 0;
  int height = 0;

  Size size() const { return {width, height}; }
};

inline Rect whole(Size size) { return {0, 0, size.width, size.height}; }

}  // namespace fastload

// What every stage passes around: views of pixels, scratch memory, and the error for a bad sample.
// Pixels are RGBX, four bytes each; the fourth is ignored. A channel's value, 0 to 255, is a level.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <stdexcept>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "base/bits.h"
#include "base/rect.h"

namespace fastload {

constexpr int kPixelBytes = 4;

// Thrown for a sample that the core will not make. The caller hands it to Pillow, which either
// decodes it or raises the error that the stock loader would have.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Bytes that someone else owns.
struct Bytes {
  const uint8_t* data = nullptr;
  size_t size = 0;
};

// Four-channel pixels that someone else owns. `stride` counts elements, not bytes.
template <class T>
struct BasicView {
  T* data = nullptr;
  int width = 0;
  int height = 0;
  std::ptrdiff_t stride = 0;

  Size size() const { return {width, height}; }
  T* row(int y) const { return data + y * stride; }
  BasicView crop(Rect rect) const {
    return {row(rect.y) + std::ptrdiff_t{rect.x} * 4, rect.width, rect.height, stride};
  }
};

using View = BasicView<uint8_t>;
using FloatView = BasicView<float>;

inline uint32_t* pixels_of(View image, int y) { return reinterpret_cast<uint32_t*>(image.row(y)); }

// Scratch memory that only grows, so that steady state allocates nothing. Growing loses the
// contents. Vector kernels may read up to kSlack bytes past the end of any row in it.
class Buffer {
 public:
  static constexpr size_t kSlack = 128;

  uint8_t* reserve(size_t bytes) {
    if (bytes + kSlack > capacity_) {
      data_.reset();
      capacity_ = 0;
      const size_t capacity = bytes + bytes / 4 + kSlack;
      data_.reset(static_cast<uint8_t*>(::operator new(capacity, kAlignment)));
      capacity_ = capacity;
    }
#ifdef __SANITIZE_ADDRESS__
    // Otherwise an overrun into the spare capacity would go unseen.
    ASAN_UNPOISON_MEMORY_REGION(data_.get(), bytes + kSlack);
    ASAN_POISON_MEMORY_REGION(data_.get() + bytes + kSlack, capacity_ - bytes - kSlack);
#endif
    return data_.get();
  }

  // Rows are padded to 8 pixels, so a kernel that fills the whole view may write whole vectors.
  template <class T = uint8_t>
  BasicView<T> image(Size size) {
    if (int64_t{size.width} * size.height > kMaxPixels) throw Refusal("the image is too large");
    const std::ptrdiff_t stride = (std::ptrdiff_t{size.width} + 7) / 8 * 8 * 4;
    uint8_t* data = reserve(static_cast<size_t>(stride) * size.height * sizeof(T));
    return {reinterpret_cast<T*>(data), size.width, size.height, stride};
  }

 private:
  static constexpr int64_t kMaxPixels = int64_t{1} << 29;
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(uint8_t* data) const { ::operator delete(data, kAlignment); }
  };

  std::unique_ptr<uint8_t, Free> data_;
  size_t capacity_ = 0;
};

}  // namespace fastload

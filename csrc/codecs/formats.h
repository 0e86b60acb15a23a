// The formats besides JPEG, each of which needs a library that a build may lack.
#pragma once

#include <atomic>

namespace fastload {

#ifdef FASTLOAD_PNG
constexpr bool kHasPng = true;
#else
constexpr bool kHasPng = false;
#endif

#ifdef FASTLOAD_WEBP
constexpr bool kHasWebp = true;
#else
constexpr bool kHasWebp = false;
#endif

// Python turns a format off where the installed Pillow would not give the same pixels.
inline std::atomic<bool> png_in_use{kHasPng}, webp_in_use{kHasWebp};

}  // namespace fastload

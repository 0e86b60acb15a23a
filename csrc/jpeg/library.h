// The libjpeg that the core was built for. cmake/jpeg.cmake says why it may be opened, not linked.
#pragma once

#include <string>

#include "jpeg/errors.h"

namespace fastload {

// Where a Huffman table or a sampling factor is damaged, libjpeg-turbo 2.0 gives other pixels than
// Pillow's later version does, and no warning. Files that may be such are then left to Pillow.
constexpr bool kIsOldLibjpeg = LIBJPEG_TURBO_VERSION_NUMBER < 2001000;

// Throws if the library could not be opened. No function of libjpeg's may then be called.
void require_libjpeg();

// Its name and version, by its headers.
std::string libjpeg_version();

}  // namespace fastload

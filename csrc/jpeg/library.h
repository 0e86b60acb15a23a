// The libjpeg that the core was built for. cmake/jpeg.cmake says why it may be opened, not linked.
#pragma once

#include <string>

namespace fastload {

// Throws if the library could not be opened. No function of libjpeg's may then be called.
void require_libjpeg();

// Its name and version, by its headers.
std::string libjpeg_version();

}  // namespace fastload

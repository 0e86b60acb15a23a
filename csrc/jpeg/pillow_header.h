// Pillow reads a JPEG's header in Python before libjpeg sees it, and fails on a few things that
// libjpeg passes over. The core must not serve such a file.
#pragma once

#include "base/image.h"

namespace fastload {

// Looks only for those few things. Other damage is left for the decoders to find.
bool pillow_rejects_header(Bytes file);

}  // namespace fastload

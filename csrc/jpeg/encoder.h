// Encodes the images that go into a pack.
#pragma once

#include <vector>

#include "base/image.h"

namespace fastload {

// Encodes packed RGB as a baseline JPEG. `chroma_block` is the pixels that share one chroma sample.
std::vector<uint8_t> encode_jpeg(const uint8_t* rgb, Size size, int quality, Size chroma_block);

}  // namespace fastload

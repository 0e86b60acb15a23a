#include "codecs/inflater.h"

#ifdef FASTLOAD_PNG
#include <libdeflate.h>
#endif

namespace fastload {

#ifdef FASTLOAD_PNG

uint32_t crc32_of(Bytes bytes) { return libdeflate_crc32(0, bytes.data, bytes.size); }

size_t Inflater::inflate(Bytes stream, uint8_t* out, size_t room) {
  if (!state_) state_ = {libdeflate_alloc_decompressor(), libdeflate_free_decompressor};
  if (!state_) throw std::bad_alloc();
  size_t written = 0;
  if (libdeflate_zlib_decompress(state_.get(), stream.data, stream.size, out, room, &written)) {
    throw Refusal("the PNG's compressed data is damaged or too long");
  }
  return written;
}

#else

uint32_t crc32_of(Bytes) { throw Refusal("this build has no libdeflate"); }

size_t Inflater::inflate(Bytes, uint8_t*, size_t) { throw Refusal("this build has no libdeflate"); }

#endif

}  // namespace fastload

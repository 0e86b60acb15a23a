// Encodes the images that go into a pack.
#pragma once

#include <vector>

#include "jpeg/errors.h"

namespace fastload {

// jpeg_mem_dest leaves no safe way to free its buffer after an error, so we bring our own.
struct JpegDestination {
  jpeg_destination_mgr manager{};  // First, so that libjpeg's pointer to it also points to us.
  std::vector<uint8_t>* bytes = nullptr;

  static boolean grow(j_compress_ptr info) {
    std::vector<uint8_t>& bytes = *reinterpret_cast<JpegDestination*>(info->dest)->bytes;
    const size_t used = bytes.size();
    try {
      bytes.resize(2 * used + (size_t{64} << 10));
    } catch (const std::bad_alloc&) {
      // Reported below: a longjmp must not leave a handler.
    }
    if (bytes.size() == used) ERREXIT1(info, JERR_OUT_OF_MEMORY, 0);
    info->dest->next_output_byte = bytes.data() + used;
    info->dest->free_in_buffer = bytes.size() - used;
    return TRUE;
  }
};

// Encodes packed RGB as a baseline JPEG. `chroma_block` is the pixels that share one chroma sample.
inline std::vector<uint8_t> encode_jpeg(const uint8_t* rgb, Size size, int quality,
                                        Size chroma_block) {
  std::vector<uint8_t> bytes;
  JpegDestination destination;
  destination.bytes = &bytes;
  destination.manager.init_destination = [](j_compress_ptr info) { JpegDestination::grow(info); };
  destination.manager.empty_output_buffer = JpegDestination::grow;
  destination.manager.term_destination = [](j_compress_ptr) {};

  JpegErrors errors;
  jpeg_compress_struct info{};
  info.err = errors.manager();
  const std::unique_ptr<jpeg_compress_struct, void (*)(j_compress_ptr)> cleanup(
      &info, jpeg_destroy_compress);
  errors.guard([&] {
    jpeg_create_compress(&info);
    info.dest = &destination.manager;
    info.image_width = size.width;
    info.image_height = size.height;
    info.input_components = 3;
    info.in_color_space = JCS_RGB;
#ifdef JPEG_C_PARAM_SUPPORTED
    // mozjpeg's own defaults are progressive and slow, and change what a quality means.
    jpeg_c_set_int_param(&info, JINT_COMPRESS_PROFILE, JCP_FASTEST);
#endif
    jpeg_set_defaults(&info);
    // One scan, even if mozjpeg stands in for the library that a linked build was made for.
    info.scan_info = nullptr;
    info.num_scans = 0;
    jpeg_set_quality(&info, quality, TRUE);
    info.comp_info[0].h_samp_factor = chroma_block.width;
    info.comp_info[0].v_samp_factor = chroma_block.height;
    // Tables fitted to the image make it smaller, and its shorter codes decode faster.
    info.optimize_coding = TRUE;
    jpeg_start_compress(&info, TRUE);
    while (info.next_scanline < info.image_height) {
      JSAMPROW row = const_cast<uint8_t*>(rgb) + size_t{info.next_scanline} * size.width * 3;
      jpeg_write_scanlines(&info, &row, 1);
    }
    jpeg_finish_compress(&info);
  });
  bytes.resize(bytes.size() - destination.manager.free_in_buffer);
  return bytes;
}

}  // namespace fastload

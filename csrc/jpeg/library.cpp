#include "jpeg/library.h"

#include <stdexcept>

#include "platform/library.h"

namespace fastload {
namespace {

std::string load_error;

#ifdef FASTLOAD_JPEG_FILE
void* find_function(const char* name) {
  static void* const library = open_library(FASTLOAD_JPEG_FILE, Binding::kOwnSymbolsFirst);
  void* const function = library ? find_symbol(library, name) : nullptr;
  if (!function && load_error.empty()) load_error = library_error();
  return function;
}
#endif

}  // namespace

void require_libjpeg() {
  if (load_error.empty()) return;
  throw std::runtime_error("fastload cannot load the libjpeg that it was built for (" + load_error +
                           "). Install that library, or build fastload again on this machine");
}

#define FASTLOAD_QUOTE(text) #text
#define FASTLOAD_VALUE_OF(macro) FASTLOAD_QUOTE(macro)

std::string libjpeg_version() {
#ifdef JPEG_C_PARAM_SUPPORTED
  return "mozjpeg " FASTLOAD_VALUE_OF(LIBJPEG_TURBO_VERSION);
#else
  return "libjpeg-turbo " FASTLOAD_VALUE_OF(LIBJPEG_TURBO_VERSION);
#endif
}

}  // namespace fastload

#ifdef FASTLOAD_JPEG_FILE

// Defines one of libjpeg's functions, for the core alone, as a call into the opened library. Every
// function that the core uses must be listed; tests/core/test_linking.py checks that.
#define FASTLOAD_FORWARD(name, parameters, arguments)                                \
  static const auto real_##name =                                                    \
      reinterpret_cast<decltype(&name)>(fastload::find_function(#name));             \
  extern "C" __attribute__((                                                         \
      visibility("hidden"))) auto name parameters->decltype(real_##name arguments) { \
    return real_##name arguments;                                                    \
  }

// clang-format off
FASTLOAD_FORWARD(jpeg_std_error, (jpeg_error_mgr* errors), (errors))

FASTLOAD_FORWARD(jpeg_CreateDecompress, (j_decompress_ptr info, int version, size_t size),
                 (info, version, size))
FASTLOAD_FORWARD(jpeg_mem_src, (j_decompress_ptr info, const unsigned char* data,
                                unsigned long size), (info, data, size))
FASTLOAD_FORWARD(jpeg_read_header, (j_decompress_ptr info, boolean needs_image),
                 (info, needs_image))
FASTLOAD_FORWARD(jpeg_has_multiple_scans, (j_decompress_ptr info), (info))
FASTLOAD_FORWARD(jpeg_start_decompress, (j_decompress_ptr info), (info))
FASTLOAD_FORWARD(jpeg_crop_scanline, (j_decompress_ptr info, JDIMENSION* left, JDIMENSION* width),
                 (info, left, width))
FASTLOAD_FORWARD(jpeg_skip_scanlines, (j_decompress_ptr info, JDIMENSION count), (info, count))
FASTLOAD_FORWARD(jpeg_read_scanlines, (j_decompress_ptr info, JSAMPARRAY rows, JDIMENSION count),
                 (info, rows, count))
FASTLOAD_FORWARD(jpeg_finish_decompress, (j_decompress_ptr info), (info))
FASTLOAD_FORWARD(jpeg_destroy_decompress, (j_decompress_ptr info), (info))

FASTLOAD_FORWARD(jpeg_CreateCompress, (j_compress_ptr info, int version, size_t size),
                 (info, version, size))
FASTLOAD_FORWARD(jpeg_set_defaults, (j_compress_ptr info), (info))
FASTLOAD_FORWARD(jpeg_set_quality, (j_compress_ptr info, int quality, boolean is_baseline),
                 (info, quality, is_baseline))
FASTLOAD_FORWARD(jpeg_start_compress, (j_compress_ptr info, boolean all_tables), (info, all_tables))
FASTLOAD_FORWARD(jpeg_write_scanlines, (j_compress_ptr info, JSAMPARRAY rows, JDIMENSION count),
                 (info, rows, count))
FASTLOAD_FORWARD(jpeg_finish_compress, (j_compress_ptr info), (info))
FASTLOAD_FORWARD(jpeg_destroy_compress, (j_compress_ptr info), (info))
#ifdef JPEG_C_PARAM_SUPPORTED
FASTLOAD_FORWARD(jpeg_c_set_int_param, (j_compress_ptr info, J_INT_PARAM name, int value),
                 (info, name, value))
#endif
// clang-format on

#endif

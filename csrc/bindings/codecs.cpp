// Python's calls on one file or image: checksums, decoding and encoding.
#include "bindings/common.h"
#include "codecs/decoder.h"
#include "io/crc32c.h"
#include "jpeg/encoder.h"
#include "jpeg/library.h"

namespace fastload {
namespace {

uint32_t checksum(const Array<const uint8_t>& data) {
  // Taking the GIL back can cost more than a small checksum does.
  std::optional<WithoutGil> released;
  if (data.size() > size_t{1} << 20) released.emplace();
  return crc32c(data.data(), data.size());
}

std::optional<Pair> jpeg_size(const nb::bytes& data) {
  try {
    JpegDecoder decoder;
    const Size size = decoder.open(to_bytes(data));
    if (decoder.is_decodable()) return Pair{size.width, size.height};
  } catch (const Refusal&) {
  }
  return std::nullopt;
}

std::optional<std::tuple<int, int, int, size_t>> inspect_jpeg(const nb::bytes& data) {
  try {
    JpegDecoder decoder;
    const Bytes bytes = to_bytes(data);
    const auto [width, height] = decoder.open(bytes);
    const int channels = decoder.chroma_block().width ? 3 : 1;
    if (const uint8_t* end = decoder.end_if_sound()) {
      return std::tuple(width, height, channels, end - bytes.data);
    }
  } catch (const Refusal&) {
  }
  return std::nullopt;
}

std::optional<std::string> check_jpeg(const nb::bytes& data) {
  const Bytes bytes = to_bytes(data);
  const WithoutGil released;
  try {
    JpegDecoder decoder;
    decoder.open(bytes);
    decoder.check(own_workspace().file);
  } catch (const Refusal& refusal) {
    return refusal.what();
  }
  return std::nullopt;
}

// `source` is a JPEG's bytes or packed pixels.
template <class Source>
NewArray resized_rgb(Source source, Size size) {
  static const Output rgb = Output::identity(3, true);
  auto data = without_gil([&] {
    Canvas& canvas = own_workspace().canvas;
    canvas.open(source);
    canvas.resize(size, {Filter::kBilinear, Passes::kCheaperFirst});
    const View view = canvas.pixels();
    std::unique_ptr<uint8_t[]> result(new uint8_t[rgb.layout().bytes(size)]);
    rgb.write(view, false, result.get());
    return result;
  });
  return to_array(std::move(data), {size_t(size.height), size_t(size.width), 3});
}

NewArray decode(const nb::bytes& data, int width, int height) {
  const Bytes bytes = to_bytes(data);
  if (is_png(bytes) || is_webp(bytes)) throw Refusal("not a JPEG");
  return resized_rgb(bytes, {width, height});
}

NewArray png_rows(const nb::bytes& data) {
  thread_local PngDecoder decoder;
  const Bytes bytes = to_bytes(data);
  size_t height = 0, row_bytes = 0;
  auto rows = without_gil([&] {
    const PngHeader& header = decoder.open(bytes);
    height = header.size.height, row_bytes = header.row_bytes(header.size.width);
    std::unique_ptr<uint8_t[]> result(new uint8_t[height * row_bytes]);
    decoder.read_rows(result.get());
    return result;
  });
  return to_array(std::move(rows), {height, row_bytes});
}

std::vector<std::string> formats() {
  std::vector<std::string> names{"JPEG"};
  if (png_in_use) names.push_back("PNG");
  if (webp_in_use) names.push_back("WEBP");
  return names;
}

void allow_format(const std::string& name, bool allowed) {
  if (name != "PNG" && name != "WEBP") throw std::invalid_argument("expected PNG or WEBP");
  if (name == "PNG") png_in_use = allowed && kHasPng;
  if (name == "WEBP") webp_in_use = allowed && kHasWebp;
}

NewArray resize(const Pixels& pixels, int width, int height) {
  return resized_rgb(to_packed(pixels), {width, height});
}

nb::bytes encode(const Pixels& pixels, int quality, const std::string& subsampling) {
  const std::map<std::string, Size> blocks = {{"444", {1, 1}}, {"422", {2, 1}}, {"420", {2, 2}}};
  const PackedPixels rgb = to_packed(pixels);
  if (rgb.channels != 3 || !blocks.count(subsampling)) {
    throw std::invalid_argument("expected RGB pixels and a subsampling of 444, 422 or 420");
  }
  const std::vector<uint8_t> jpeg =
      without_gil([&] { return encode_jpeg(rgb.data, rgb.size, quality, blocks.at(subsampling)); });
  return nb::bytes(jpeg.data(), jpeg.size());
}

}  // namespace

void bind_codecs(nb::module_& module) {
  module.def("crc32c", checksum, "data"_a, nb::sig("def crc32c(data: bytes | memoryview) -> int"));
  module.def("jpeg_size", jpeg_size, "data"_a, "Width and height; None if only Pillow decodes it.");
  module.def("inspect_jpeg", inspect_jpeg, "data"_a,
             "Width, height, channels and length, if it is baseline and cannot fail to decode.");
  module.def("check_jpeg", check_jpeg, "data"_a, "What is wrong with a JPEG's data, if anything.");
  module.def("decode_jpeg", decode, "data"_a, "width"_a, "height"_a,
             "RGB, resized as by `resize`.");
  module.def("libjpeg_version", libjpeg_version, "The library that the core was built for.");
  module.def("has_own_huffman", HuffmanDecoder::suits_libjpeg,
             "Whether our entropy decoder can stand in for that library's.");
  module.def("png_rows", png_rows, "data"_a,
             "A PNG's samples, not filtered or interlaced, as height x the bytes of a row.");
  module.def("formats", formats, "The formats that the core decodes, by Pillow's names.");
  module.def("allow_format", allow_format, "name"_a, "allowed"_a,
             "Turns PNG or WEBP off, or back on where the build has it.");
  module.def("resize", resize, "pixels"_a, "width"_a, "height"_a, "RGB, as Pillow's bilinear.");
  module.def("encode_jpeg", encode, "pixels"_a, "quality"_a, "subsampling"_a);
}

}  // namespace fastload

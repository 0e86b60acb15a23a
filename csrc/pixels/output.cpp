#include "pixels/output.h"

#include <array>
#include <cmath>
#include <cstring>

namespace fastload {
namespace {

std::vector<uint8_t> identity_table(int channels) {
  std::vector<uint8_t> table(static_cast<size_t>(channels) * 256);
  for (size_t i = 0; i < table.size(); ++i) table[i] = static_cast<uint8_t>(i);
  return table;
}

void split(double value, float (&parts)[2]) {
  parts[0] = static_cast<float>(value);
  parts[1] = static_cast<float>(value - parts[0]);
}

float times(float value, const float (&parts)[2]) {
  return std::fma(value, parts[0], value * parts[1]);
}

}  // namespace

Output::Output(std::vector<uint8_t> table, int channels, int element_bytes, bool interleaved)
    : table_(std::move(table)),
      channels_(channels),
      element_bytes_(element_bytes),
      interleaved_(interleaved && channels > 1) {
  const bool known_width =
      element_bytes == 1 || element_bytes == 2 || element_bytes == 4 || element_bytes == 8;
  if ((channels != 1 && channels != 3) || !known_width ||
      table_.size() != static_cast<size_t>(channels) * 256 * element_bytes) {
    throw std::invalid_argument("the table must hold 256 numbers for each of 1 or 3 channels");
  }
  is_identity_ = table_ == identity_table(channels);
}

Output Output::identity(int channels, bool interleaved) {
  return {identity_table(channels), channels, 1, interleaved};
}

void Output::offer_formula(double scale, const std::vector<double>& mean,
                           const std::vector<double>& std) {
  if (element_bytes_ != sizeof(float)) return;
  std::vector<Formula> formulas(channels_);
  for (int c = 0; c < channels_; ++c) {
    Formula& formula = formulas[c];
    split(scale, formula.scale);
    formula.mean = static_cast<float>(mean.at(c));
    split(1.0 / static_cast<float>(std.at(c)), formula.gain);
    for (int level = 0; level < 256; ++level) {
      const float value =
          times(times(static_cast<float>(level), formula.scale) - formula.mean, formula.gain);
      if (std::memcmp(&value, &table_[(c * 256 + level) * sizeof value], sizeof value) != 0) return;
    }
  }
  formulas_ = std::move(formulas);
}

template <class Element, class Level, class Convert>
void Output::convert_each(BasicView<Level> image, bool mirrored, uint8_t* target,
                          Convert convert) const {
  const std::ptrdiff_t width = image.width, plane = width * image.height;
  const std::ptrdiff_t in_step = mirrored ? -4 : 4, out_step = interleaved_ ? channels_ : 1;
  for (int y = 0; y < image.height; ++y) {
    for (int c = 0; c < channels_; ++c) {
      const Level* in = image.row(y) + (mirrored ? (width - 1) * 4 : 0) + c;
      Element* out = reinterpret_cast<Element*>(target) + y * width * out_step +
                     (interleaved_ ? c : c * plane);
      for (std::ptrdiff_t x = 0; x < width; ++x) out[x * out_step] = convert(c, in[x * in_step]);
    }
  }
}

template <class Element>
void Output::look_up(View image, bool mirrored, uint8_t* target) const {
  const auto* table = reinterpret_cast<const Element*>(table_.data());
  convert_each<Element>(image, mirrored, target,
                        [table](int c, uint8_t level) { return table[c * 256 + level]; });
}

void Output::write(View image, bool mirrored, uint8_t* target) const {
#ifdef FASTLOAD_X86
  if (use_avx2() && image.width >= kMinVectorWidth) {
    if (!formulas_.empty() && !interleaved_) {
      return write_float_planes_avx2(image, mirrored, formulas_, reinterpret_cast<float*>(target));
    }
    if (is_identity_ && interleaved_) return write_rgb_avx2(image, mirrored, target);
    if (is_identity_) return write_byte_planes_avx2(image, mirrored, channels_, target);
  }
#endif
  switch (element_bytes_) {
    case 1:
      return look_up<uint8_t>(image, mirrored, target);
    case 2:
      return look_up<uint16_t>(image, mirrored, target);
    case 4:
      return look_up<uint32_t>(image, mirrored, target);
    default:
      return look_up<uint64_t>(image, mirrored, target);
  }
}

void Output::write(FloatView image, bool mirrored, uint8_t* target) const {
  if (element_bytes_ != sizeof(float)) throw std::invalid_argument("fractions need float32");
  const auto* table = reinterpret_cast<const float*>(table_.data());
  std::array<float, 3> black{}, slope{};
  for (int c = 0; c < channels_; ++c) {
    black[c] = table[c * 256];
    slope[c] = (table[c * 256 + 255] - black[c]) / 255;
  }
  convert_each<float>(image, mirrored, target,
                      [=](int c, float level) { return black[c] + slope[c] * level; });
}

}  // namespace fastload

#include "pixels/output.h"

#include <algorithm>
#include <array>
#include <cmath>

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

template <class Element, class Level, class Convert>
void convert_each(BasicView<Level> image, bool mirrored, SampleLayout layout, uint8_t* target,
                  Convert convert) {
  const std::ptrdiff_t width = image.width, in_step = mirrored ? -4 : 4, out_step = layout.step();
  for (int y = 0; y < image.height; ++y) {
    for (int c = 0; c < layout.channels; ++c) {
      const Level* in = image.row(y) + (mirrored ? (width - 1) * 4 : 0) + c;
      Element* out = reinterpret_cast<Element*>(target) + layout.row_start(image.size(), c, y);
      for (std::ptrdiff_t x = 0; x < width; ++x) out[x * out_step] = convert(c, in[x * in_step]);
    }
  }
}

}  // namespace

Output::Output(std::vector<uint8_t> table, int channels, bool interleaved)
    : table_(std::move(table)) {
  const int bytes = static_cast<int>(table_.size() / 256) / std::max(channels, 1);
  layout_ = {channels, bytes, interleaved && channels > 1};
  const bool known_width = bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8;
  if ((channels != 1 && channels != 3) || !known_width ||
      table_.size() != layout_.bytes({256, 1})) {
    throw std::invalid_argument("the table must hold 256 numbers for each of 1 or 3 channels");
  }
  is_identity_ = table_ == identity_table(channels);
}

Output Output::identity(int channels, bool interleaved) {
  return {identity_table(channels), channels, interleaved};
}

void Output::offer_formula(double scale, const std::vector<double>& mean,
                           const std::vector<double>& std) {
  if (layout_.element_bytes != sizeof(float)) return;
  std::vector<Formula> formulas(layout_.channels);
  for (int c = 0; c < layout_.channels; ++c) {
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

void Output::write(View image, bool mirrored, uint8_t* target) const {
#ifdef FASTLOAD_X86
  if (use_avx2() && image.width >= kMinVectorWidth) {
    if (!formulas_.empty()) {
      const auto write_floats =
          layout_.interleaved ? write_float_rgb_avx2 : write_float_planes_avx2;
      return write_floats(image, mirrored, formulas_, reinterpret_cast<float*>(target));
    }
    if (is_identity_ && layout_.interleaved) return write_rgb_avx2(image, mirrored, target);
    if (is_identity_) return write_byte_planes_avx2(image, mirrored, layout_.channels, target);
  }
#endif
  const auto look_up = [&](auto element) {
    using Element = decltype(element);
    const auto* table = reinterpret_cast<const Element*>(table_.data());
    convert_each<Element>(image, mirrored, layout_, target,
                          [table](int c, uint8_t level) { return table[c * 256 + level]; });
  };
  if (layout_.element_bytes == 1) look_up(uint8_t{});
  if (layout_.element_bytes == 2) look_up(uint16_t{});
  if (layout_.element_bytes == 4) look_up(uint32_t{});
  if (layout_.element_bytes == 8) look_up(uint64_t{});
}

void Output::write(FloatView image, bool mirrored, uint8_t* target) const {
  if (layout_.element_bytes != sizeof(float)) throw std::invalid_argument("fractions need float32");
  const auto* table = reinterpret_cast<const float*>(table_.data());
  std::array<float, 3> black{}, slope{};
  for (int c = 0; c < layout_.channels; ++c) {
    black[c] = table[c * 256];
    slope[c] = (table[c * 256 + 255] - black[c]) / 255;
  }
  convert_each<float>(image, mirrored, layout_, target,
                      [=](int c, float level) { return black[c] + slope[c] * level; });
}

}  // namespace fastload

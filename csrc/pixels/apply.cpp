#include "pixels/apply.h"

#include <algorithm>

#include "pixels/blur.h"
#include "pixels/box_blur.h"
#include "pixels/colour.h"
#include "pixels/padding.h"
#include "pixels/warp.h"

namespace fastload {
namespace {

void flip_vertically(View image) {
  for (int y = 0; y < image.height / 2; ++y) {
    uint32_t* row = pixels_of(image, y);
    std::swap_ranges(row, row + image.width, pixels_of(image, image.height - 1 - y));
  }
}

void fill(View area, uint32_t pixel) {
  for (int y = 0; y < area.height; ++y) std::fill_n(pixels_of(area, y), area.width, pixel);
}

}  // namespace

void check_edit(const Edit& edit, Size image) {
  if (edit.kind == Edit::kHue && !(edit.amount >= -0.5 && edit.amount <= 0.5)) {
    throw Refusal("hue_factor is not in [-0.5, 0.5]");
  }
  if (edit.kind == Edit::kBlur &&
      (edit.size.width / 2 >= image.width || edit.size.height / 2 >= image.height)) {
    throw Refusal("the image is too small to reflect for GaussianBlur's kernel_size; resize first");
  }
  if (edit.kind == Edit::kBoxBlur && !(edit.amount >= 0 && edit.amount < 1000)) {
    throw Refusal("the blur's radius is out of range");
  }
  if (edit.sampling >= Sampling::kTensorNearest && std::max(image.width, image.height) > 1 << 21) {
    throw Refusal("the image is too long");
  }
}

void apply_edit(const Edit& edit, View source, View target, Buffer& scratch) {
  switch (edit.kind) {
    case Edit::kGrey:
      return to_grey(target, edit.library);
    case Edit::kBrightness:
      return adjust_brightness(target, edit.amount);
    case Edit::kContrast:
      return adjust_contrast(target, edit.amount, edit.library, edit.is_grey);
    case Edit::kSaturation:
      return adjust_saturation(target, edit.amount, edit.library);
    case Edit::kHue:
      return adjust_hue(target, edit.amount, edit.library);
    case Edit::kPosterize:
      return posterize(target, edit.amount);
    case Edit::kSolarize:
      return solarize(target, edit.amount);
    case Edit::kSolarizeAdd:
      return solarize_add(target, edit.amount);
    case Edit::kAutocontrast:
    case Edit::kEqualize:
      return spread_levels(target, edit);
    case Edit::kBlur:
      return gaussian_blur(target, edit.size, edit.amount, scratch);
    case Edit::kBoxBlur:
      return box_blur(target, edit.amount, scratch);
    case Edit::kVerticalFlip:
      return flip_vertically(target);
    case Edit::kFill:
      return fill(target.crop(edit.rect), edit.fill);
    case Edit::kSharpness:
      return adjust_sharpness(source, target, edit.amount, edit.library);
    case Edit::kPad:
      return pad(source, target, edit.rect.x, edit.rect.y, edit.border, edit.fill);
    case Edit::kWarp:
      return warp(source, target, edit.map, edit.sampling, edit.fill, scratch);
  }
}

}  // namespace fastload

// Carries out edits on the GPU. One kernel has them all, since each sample draws its own.
#pragma once

#include "gpu/device/resize.h"
#include "gpu/device/warp.h"
#include "pixels/colour_formulas.h"
#include "pixels/hue_formulas.h"

namespace fastload::device {

template <class Change>
void change_pixels(const Step& step, int tile, Change change) {
  each_pixel(step, tile,
             [&](int x, int y) { at(step.target, x, y) = change(at(step.source, x, y)); });
}

template <class Change>
void change_levels(const Step& step, int tile, Change change) {
  change_pixels(step, tile, [&](int32_t pixel) {
    const auto changed = [&](int c) { return change(c, channel(pixel, c)); };
    return join(changed(0), changed(1), changed(2));
  });
}

inline void sharpen(const Step& step, int tile, const Edit& edit) {
  const Image source = step.source;
  const Blend blend(edit.amount);
  // The border is not smoothed. Only v1 still blends it with itself, which can lose a level.
  const bool blends_border =
      edit.library == Library::kTensorV1 && source.width >= 3 && source.height >= 3;
  each_pixel(step, tile, [&](int x, int y) {
    const bool is_inner = x > 0 && x < source.width - 1 && y > 0 && y < source.height - 1;
    const int32_t own = at(source, x, y);
    const int32_t smooth =
        is_inner ? smoothed([&](int right, int down) { return at(source, x + right, y + down); })
                 : own;
    at(step.target, x, y) =
        is_inner || blends_border ? blend.sharpened(own, smooth, edit.library) : own;
  });
}

inline void pad(const Step& step, int tile, const Edit& edit) {
  const Image source = step.source;
  each_pixel(step, tile, [&](int column, int row) {
    const int x = column - edit.rect.x, y = row - edit.rect.y;
    at(step.target, column, row) = is_inside(source, x, y) ? at(source, x, y)
                                   : edit.border == Border::kConstant
                                       ? static_cast<int32_t>(edit.fill)
                                       : at(source, fold_inside(x, source.width, edit.border),
                                            fold_inside(y, source.height, edit.border));
  });
}

inline void apply_edit(const Step& step, int tile) {
  const Edit edit = *pointer<const Edit>(step.data);
  const auto change = [&](auto to) { change_pixels(step, tile, to); };
  switch (edit.kind) {
    case Edit::kGrey:
      return change([&](int32_t pixel) { return greyed(pixel, edit.library); });
    case Edit::kBrightness:
      return change([gain = float(edit.amount)](int32_t pixel) { return brightened(pixel, gain); });
    case Edit::kSaturation:
      return change([&, blend = Blend(edit.amount)](int32_t pixel) {
        return blend.saturated(pixel, edit.library);
      });
    case Edit::kHue:
      return with_hue(edit.amount, edit.library, [&](auto hue) {
        change([&](int32_t pixel) { return hue.to_pixels(hue.turn(hue.from_pixels(pixel))); });
      });
    case Edit::kPosterize:
      return change([kept = posterize_mask(edit.amount)](int32_t pixel) { return pixel & kept; });
    case Edit::kSolarize:
      return change_levels(
          step, tile, [&](int, int level) { return level < edit.amount ? level : 255 - level; });
    case Edit::kSolarizeAdd:
      return change_levels(step, tile,
                           [&](int, int level) { return solarize_added(level, edit.amount); });
    case Edit::kFill:
      return change([&](int32_t) { return static_cast<int32_t>(edit.fill); });
    case Edit::kSharpness:
      return sharpen(step, tile, edit);
    case Edit::kPad:
      return pad(step, tile, edit);
    case Edit::kWarp:
      return warp(step, tile, edit);
    default:  // The host turns the others into other work.
      return refuse(step);
  }
}

// Contrast, autocontrast and equalising, which depend on the whole image.
inline void apply_edit_by_counts(const Step& step) {
  FASTLOAD_SHARED int counts[3][256];
  FASTLOAD_SHARED uint8_t tables[3][256];
  const Edit edit = *pointer<const Edit>(step.data);
  const bool is_contrast = edit.kind == Edit::kContrast;
  each_between(0, 3 * 256, [&](int i) { counts[i / 256][i % 256] = 0; });
  each_pixel(step, 0, [&](int x, int y) {
    const int32_t pixel = at(step.source, x, y);
    if (is_contrast) {
      add_to(counts[0][luma(pixel, luma_for_contrast(edit.library, edit.is_grey))], 1);
    } else {
      for (int c = 0; c < 3; ++c) add_to(counts[c][channel(pixel, c)], 1);
    }
  });
  if (is_contrast) {
    each_between(0, 256, [&](int level) {
      int64_t total = 0;
      for (int other = 0; other < 256; ++other) total += int64_t{other} * counts[0][other];
      const float pivot = contrast_pivot(static_cast<double>(total),
                                         {step.source.width, step.source.height}, edit.library);
      const int32_t red = Blend(edit.amount).with_level(level, pivot, edit.library);
      for (auto& table : tables) table[level] = static_cast<uint8_t>(channel(red, 0));
    });
  } else {
    each_between(0, 3, [&](int c) { fill_spread_table(edit, counts[c], tables[c]); });
  }
  change_levels(step, 0, [&](int c, int level) { return tables[c][level]; });
}

// Across gives floats, which down rounds.
template <bool kIsAcross>
void blur(const Step& step, int tile) {
  const Image source = step.source;
  const int radius = *pointer<const int>(step.data);
  const float* const weights = pointer<const float>(step.data) + 1;
  const auto reflect = [](int position, int size) {
    return size - 1 - std::abs(size - 1 - std::abs(position));
  };
  each_pixel(step, tile, [&](int x, int y) {
    const Colours sum = weighed_evenly(weights, radius, [&](int distance) {
      if (kIsAcross) {
        const int32_t pixel = at(source, reflect(x + distance, source.width), y);
        return Colours{levels(pixel, 0), levels(pixel, 1), levels(pixel, 2)};
      }
      const FloatPixel pixel = at<FloatPixel>(source, x, reflect(y + distance, source.height));
      return Colours{pixel.of[0], pixel.of[1], pixel.of[2]};
    });
    if (kIsAcross) {
      at<FloatPixel>(step.target, x, y) = {{sum.red, sum.green, sum.blue, 0}};
    } else {
      at(step.target, x, y) = sum.rounded_half_up();
    }
  });
}

inline void box_blur(const Step& step, int tile) {
  const Image source = step.source;
  const Box box = *pointer<const Box>(step.data);
  const int right = step.work == Work::kBoxAcross, down = 1 - right;
  each_pixel(step, tile, [&](int x, int y) {
    at(step.target, x, y) = box_blurred(box, [&](int distance) {
      return at(source, std::clamp(x + right * distance, 0, source.width - 1),
                std::clamp(y + down * distance, 0, source.height - 1));
    });
  });
}

inline void edit(const Step& step, int tile) {
  switch (step.work) {
    case Work::kEditByCounts:
      return apply_edit_by_counts(step);
    case Work::kPick:
      return pick(step, tile);
    case Work::kBlurAcross:
      return blur<true>(step, tile);
    case Work::kBlurDown:
      return blur<false>(step, tile);
    case Work::kBoxAcross:
    case Work::kBoxDown:
      return box_blur(step, tile);
    case Work::kFloatsDown:
      return resize_floats<false>(step, tile);
    case Work::kFloatsAcross:
      return resize_floats<true>(step, tile);
    case Work::kRound:
      return round_to_levels(step, tile);
    default:
      return apply_edit(step, tile);
  }
}

}  // namespace fastload::device

// The last steps: a sample goes into its batch, through the table that torch itself made of the 256
// levels, and erased rectangles are painted over it.
#pragma once

#include "gpu/device/threads.h"
#include "pixels/lanes.h"

namespace fastload::device {

// An item is four pixels of a row. `value(c, x, y)` gives an element.
template <class Element, class Value>
void write_elements(const Step& step, int tile, Value value) {
  const Elements elements = *pointer<const Elements>(step.data);
  const Image target = step.target;
  const uint32_t fours_in_row = (target.width + 3) / 4;
  using Four = Packed<Element, 4>;
  const bool is_aligned = target.width % 4 == 0 && target.address % alignof(Four) == 0;
  each_item(step, tile, [&](uint32_t item) {
    const int x = item % fours_in_row * 4, y = item / fours_in_row;
    Element* const out = &at<Element>(target, x, y);
    if (!is_aligned || elements.channels != 3) {
      for (int c = 0; c < elements.channels; ++c) {
        for (int i = 0; i < std::min(4, target.width - x); ++i) {
          out[c * elements.channel_step + i * target.x_step] = value(c, x + i, y);
        }
      }
      return;
    }
    Element values[4][3];
    FASTLOAD_UNROLL
    for (int i = 0; i < 12; ++i) values[i / 3][i % 3] = value(i % 3, x + i / 3, y);
    const bool is_interleaved = target.x_step > 1;
    FASTLOAD_UNROLL
    for (int part = 0; part < 3; ++part) {
      Four four;
      FASTLOAD_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int k = 4 * part + i;
        four.of[i] = is_interleaved ? values[k / 3][k % 3] : values[i][part];
      }
      *reinterpret_cast<Four*>(out + part * (is_interleaved ? 4 : elements.channel_step)) = four;
    }
  });
}

template <class Element>
void write_levels(const Step& step, int tile) {
  const Element* const table = pointer<const Element>(step.data + sizeof(Elements));
  write_elements<Element>(step, tile, [&](int c, int x, int y) {
    return table[256 * c + channel(at(step.source, x, y), c)];
  });
}

// The table is then a straight line.
inline void write_fractions(const Step& step, int tile) {
  const float* const table = pointer<const float>(step.data + sizeof(Elements));
  write_elements<float>(step, tile, [&](int c, int x, int y) {
    const float black = table[256 * c], slope = (table[256 * c + 255] - black) / 255;
    return black + slope * at<FloatPixel>(step.source, x, y).of[c];
  });
}

// An item is a pixel of the patch.
inline void paint(const Step& step, int tile) {
  const Painting& painting = *pointer<const Painting>(step.data);
  const Patch& patch = painting.patch;
  with_encoder(patch.dtype, [&](auto encode) {
    each_item(step, tile, [&](int item) {
      const int x = item % patch.rect.width, y = item / patch.rect.width;
      auto* const out = &at<decltype(encode(0.0))>(step.target, patch.rect.x + x, patch.rect.y + y);
      for (int c = 0; c < painting.elements.channels; ++c) {
        double value = patch.value[c];
        if (patch.spread[c] != 0) {
          const uint64_t bits = patch.noise_from(c, x, y).bits() >> x % 4 * 16;
          value += patch.spread[c] * pointer<const float>(painting.quantiles)[bits % kQuantiles];
        }
        out[c * painting.elements.channel_step] = encode(value);
      }
    });
  });
}

inline void copy(const Step& step, int tile) {
  each_item(step, tile, [&](int byte) {
    pointer<uint8_t>(step.target.address)[byte] = pointer<uint8_t>(step.source.address)[byte];
  });
}

inline void write_output(const Step& step, int tile) {
  if (step.work == Work::kCopy) return copy(step, tile);
  if (step.work == Work::kPaint) return paint(step, tile);
  if (step.work == Work::kOutputFractions) return write_fractions(step, tile);
  const int bytes = pointer<const Elements>(step.data)->bytes;
  if (bytes == 1) write_levels<uint8_t>(step, tile);
  if (bytes == 2) write_levels<uint16_t>(step, tile);
  if (bytes == 4) write_levels<uint32_t>(step, tile);
  if (bytes == 8) write_levels<uint64_t>(step, tile);
}

}  // namespace fastload::device

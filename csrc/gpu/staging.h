// Gets a batch's JPEGs ready for a decoder on the GPU: reads them, and draws each one's crop and
// flip just as the CPU would.
#pragma once

#include "batch/pool.h"
#include "gpu/device/structs.h"

namespace fastload {

// One batch's worth of JPEG bytes, valid until the next call.
class Staging {
 public:
  // Grey JPEGs take the JPEG hardware off its fast path, and under DALI so do subsampled ones.
  // Even a few slow the whole batch, so such images, up to a third of it, are left to the CPU.
  explicit Staging(bool avoids_subsampled) : avoids_subsampled_(avoids_subsampled) {}

  // Gives `count` images. Those from `for_gpu` on are left to the CPU, unread.
  std::vector<StagedImage> stage(const Batch& batch, size_t count, size_t for_gpu) {
    bytes_.clear();
    pixels_ = 0;
    slow_ones_to_leave_ = count / 3;
    Reader reader;
    std::vector<StagedImage> images(count);
    for (const Part& part : batch.parts) {
      for (size_t row = 0; row < part.rows.size(); ++row) {
        const int64_t place = part.places.at(row);
        StagedImage& image = images.at(place);
        if (static_cast<size_t>(place) >= for_gpu) continue;
        try {
          image = stage_one(part, row, batch.rng_for(place), reader);
        } catch (const Refusal&) {
          // The CPU path will serve this sample, or say what is wrong with it.
        }
      }
    }
    // Offsets become addresses only now, since the vector moves as it grows.
    for (StagedImage& image : images) image.address += reinterpret_cast<uintptr_t>(bytes_.data());
    return images;
  }

 private:
  // These bound the GPU memory that a batch's whole images take, at three bytes a pixel.
  static constexpr int64_t kMaxImagePixels = int64_t{1} << 24;
  static constexpr int64_t kMaxBatchPixels = int64_t{1} << 28;
  // The JPEG hardware has limits of its own, and a tiny image is no work for the CPU.
  static constexpr int kMinSide = 32;
  static constexpr int kMaxSide = 8192;

  StagedImage stage_one(const Part& part, size_t row, Rng rng, Reader& reader) {
    const Record& record = part.rows[row];
    if (record.kind != Record::kFile && record.kind != Record::kEncoded) return {};
    const size_t length = workspace_.open(reader, part, row, part.program->max_pixels());
    Canvas& canvas = workspace_.canvas;
    if (!canvas.undecoded_jpeg()) return {};
    const Size size = canvas.size();
    const int64_t pixels = int64_t{size.width} * size.height;
    const auto [shorter, longer] = std::minmax(size.width, size.height);
    if (shorter < kMinSide || longer > kMaxSide || pixels > kMaxImagePixels ||
        pixels_ + pixels > kMaxBatchPixels || !canvas.undecoded_jpeg()->is_plain_baseline() ||
        !canvas.undecoded_jpeg()->end_of_image()) {
      return {};
    }
    const int chroma_width = canvas.undecoded_jpeg()->chroma_block().width;
    if ((chroma_width == 0 || (chroma_width > 1 && avoids_subsampled_)) &&
        slow_ones_to_leave_ > 0) {
      --slow_ones_to_leave_;
      return {};
    }
    part.program->transform(canvas, rng);
    if (!canvas.undecoded_jpeg()) return {};  // An op needed pixels, say to pad them.

    pixels_ += pixels;
    const size_t offset = (bytes_.size() + 63) / 64 * 64;
    bytes_.resize(offset);
    const uint8_t* data = workspace_.file.reserve(length);
    bytes_.insert(bytes_.end(), data, data + length);
    const Geometry& geometry = canvas.pending();
    return {offset,
            static_cast<uint32_t>(length),
            size,
            geometry.crop,
            geometry.resized,
            geometry.window.x,
            geometry.window.y,
            geometry.mirrored,
            geometry.method.filter == Filter::kBicubic,
            canvas.undecoded_jpeg()->chroma_block()};
  }

  bool avoids_subsampled_;
  size_t slow_ones_to_leave_ = 0;
  Workspace workspace_;
  std::vector<uint8_t> bytes_;
  int64_t pixels_ = 0;
};

}  // namespace fastload

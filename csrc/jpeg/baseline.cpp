#include "jpeg/baseline.h"
#include "jpeg/idct_avx2.h"
#include "jpeg/rgb_avx2.h"

#ifdef FASTLOAD_X86

namespace fastload {
namespace {

using namespace avx2;

// Room for the kernels' whole vectors, on each side of a row of samples.
constexpr int kRowMargin = 64;

}  // namespace

std::optional<View> BaselineDecoder::decode(const JpegHeader& header, Rect region, Buffer& buffer) {
  if (header.size.width < kMinInterpolatedWidth) return std::nullopt;
  prepare(header, region);
  const int columns = header.mcu_columns(), end_row = mcus_.y + mcus_.height;
  // The last row is read to its end, which shows whether the scan fits the image.
  const int tail = end_row == header.mcu_rows() ? columns - mcus_.x - mcus_.width : 0;
  if (!reader_.open(header, (end_row - 1) * columns + mcus_.x + mcus_.width + tail)) {
    return std::nullopt;
  }
  // Pixels that share a chroma sample are made together, 32 at a time.
  const int extra = region.x % header.luma_blocks.width, width = region.width + extra;
  const View out = buffer.image({(width + 31) / 32 * 32, region.height});
  const int left = region.x - extra - mcus_.x * header.mcu_size().width;

  for (int row = mcus_.y, y = region.y; row < end_row; ++row) {
    reader_.skip(row == mcus_.y ? row * columns + mcus_.x : columns - mcus_.width);
    if (!decode_mcu_row(row)) return std::nullopt;
    if (header.luma_blocks.width > 1) extend_chroma(row);
    // In 4:2:0, the last row of pixels waits for the chroma below it.
    const int ready = (row + 1) * header.mcu_size().height - (header.luma_blocks.height - 1);
    for (; y < region.y + region.height && (y < ready || row + 1 == end_row); ++y) {
      write_row(y, left, width, out.row(y - region.y));
    }
  }
  reader_.skip(tail);
  if (!reader_.is_sound()) return std::nullopt;
  return out.crop({extra, 0, region.width, region.height});
}

void BaselineDecoder::prepare(const JpegHeader& header, Rect region) {
  header_ = header;
  mcus_ = mcus_for(header, region);
  std::fill_n(blocks_, BlockReader::kMaxMcus * header.blocks_in_mcu() * kBlockSize, 0);
  // An odd number of cache lines, so that a block's rows do not compete for one set of the cache.
  const std::ptrdiff_t stride =
      ((mcus_.width * header.mcu_size().width + 2 * kRowMargin) / 64 | 1) * 64;
  const std::ptrdiff_t plane_bytes = (Plane::kRows + 1) * stride;
  uint8_t* data = samples_.reserve(header.component_count * plane_bytes);
  for (int i = 0; i < header.component_count; ++i) {
    uint8_t* own = data + i * plane_bytes;
    planes_[i] = {own + stride + kRowMargin, reinterpret_cast<int16_t*>(own), stride,
                  i == 0 ? header.size : header.chroma_size()};
    for (int k = 0; k < kBlockSize; ++k) {
      quantisers_[i][kIdctOrder[k]] = header.components[i].quantisers[k];
    }
  }
}

FASTLOAD_AVX2 bool BaselineDecoder::decode_mcu_row(int row) {
  const int blocks_in_mcu = header_.blocks_in_mcu();
  __m256i magnitudes = _mm256_setzero_si256();
  for (int first = 0; first < mcus_.width; first += BlockReader::kMaxMcus) {
    const int count = std::min(BlockReader::kMaxMcus, mcus_.width - first);
    reader_.read(count, blocks_);
    for (int i = 0; i < blocks_in_mcu; ++i) {
      const int component = header_.component_of(i);
      const auto [across, down] = component == 0 ? header_.luma_blocks : Size{1, 1};
      const int within = component == 0 ? i : 0;
      const Plane plane = planes_[component];
      uint8_t* out = plane.row((row * down + within / across) * kBlockSide) +
                     (first * across + within % across) * kBlockSide;
      for (int mcu = 0; mcu < count; ++mcu, out += across * kBlockSide) {
        inverse_dct(blocks_ + (mcu * blocks_in_mcu + i) * kBlockSize, quantisers_[component], out,
                    plane.stride, magnitudes);
      }
    }
  }
  return !may_overflow(magnitudes) && !reader_.has_failed();
}

// Repeats the first and last samples of each row. At the image's edges that is what libjpeg does;
// elsewhere it only reaches pixels outside the region.
void BaselineDecoder::extend_chroma(int row) {
  const int width =
      std::min(mcus_.width * kBlockSide, planes_[1].size.width - mcus_.x * kBlockSide);
  for (int y = row * kBlockSide; y < (row + 1) * kBlockSide; ++y) {
    for (uint8_t* samples : {planes_[1].row(y), planes_[2].row(y)}) {
      samples[-1] = samples[0];
      samples[width] = samples[width - 1];
    }
  }
}

void BaselineDecoder::write_row(int y, int left, int width, uint8_t* out) const {
  const auto& [luma, cb, cr] = planes_;
  if (header_.component_count == 1) return grey_row_to_rgb(luma.row(y) + left, width, out);
  if (header_.luma_blocks.width == 1) {
    return row_to_rgb(luma.row(y) + left, cb.row(y) + left, cr.row(y) + left, width, out);
  }
  const bool is_420 = header_.luma_blocks.height == 2;
  const int nearer = is_420 ? y / 2 : y;
  const int farther = is_420 ? std::clamp(nearer + (y % 2 ? 1 : -1), 0, cb.size.height - 1) : y;
  const int before = left / 2 - 1, count = (width + 1) / 2 + 2;
  for (const Plane& plane : {cb, cr}) {
    blend_chroma_rows(plane.row(nearer) + before, plane.row(farther) + before, count,
                      plane.blended);
  }
  subsampled_row_to_rgb(luma.row(y) + left, cb.blended + 1, cr.blended + 1, is_420, width, out);
}

}  // namespace fastload

#endif

#include "gpu/recorder.h"

#include <numeric>

#include "pixels/blur.h"
#include "pixels/box_blur.h"
#include "pixels/warp.h"

namespace fastload {
namespace {

using device::Image;
using device::Work;

constexpr int kFloatPixelBytes = 16;
// A piece of a scan should be long enough for its codes to fall into step.
constexpr uint64_t kBitsForThread = 768;
// The CPU goes on with a larger image that it has decoded. That bounds the pinned memory.
constexpr int64_t kMostPixelsToCopy = 1 << 18;
// The entropy decoder reads three words ahead, and a last symbol may run a word over.
constexpr size_t kScanPadding = 16;

Size size_of(const Image& image) { return {image.width, image.height}; }

Image cropped(Image image, Rect rect) {
  image.address += (int64_t{rect.x} * image.x_step + int64_t{rect.y} * image.y_step) * kPixelBytes;
  image.width = rect.width;
  image.height = rect.height;
  return image;
}

Image mirrored(Image image, int pixel_bytes) {
  image.address += int64_t{image.width - 1} * image.x_step * pixel_bytes;
  image.x_step = -image.x_step;
  return image;
}

Image flipped_vertically(Image image) {
  image.address += int64_t{image.height - 1} * image.y_step * kPixelBytes;
  image.y_step = -image.y_step;
  return image;
}

size_t code_bytes(const uint8_t* code) {
  return std::accumulate(code, code + kMaxCodeBits, size_t{kMaxCodeBits});
}

bool is_same_code(const uint8_t* a, const uint8_t* b) {
  return std::equal(a, a + code_bytes(a), b, b + code_bytes(b));
}

bool has_same_codes(const JpegHeader::Component& a, const JpegHeader::Component& b) {
  return is_same_code(a.dc_code, b.dc_code) && is_same_code(a.ac_code, b.ac_code);
}

// The kernels take one pair of codes for luma and another for chroma. Only that change of code
// shows a thread that it has mistaken one for the other: without it, they would settle one piece a
// round.
bool has_usual_codes(const JpegHeader& header) {
  const auto& [luma, cb, cr] = header.components;
  return header.component_count == 1 || (has_same_codes(cb, cr) && !has_same_codes(luma, cb));
}

// All but the restart intervals.
device::Scan describe(const JpegHeader& header, Rect mcus) {
  device::Scan scan{};
  for (int c = 0; c < header.component_count; ++c) {
    const JpegHeader::Component& own = header.components[c];
    std::copy_n(own.dc_code, code_bytes(own.dc_code), scan.codes[c ? 2 : 0]);
    std::copy_n(own.ac_code, code_bytes(own.ac_code), scan.codes[c ? 3 : 1]);
    for (int row = 0; row < kBlockSide; ++row) {
      std::copy_n(own.quantisers + row * kBlockSide, kBlockSide, scan.quantisers[c][row].of);
    }
  }
  scan.components = header.component_count;
  scan.blocks_in_mcu = header.blocks_in_mcu();
  scan.luma_across = header.luma_blocks.width;
  scan.luma_down = header.luma_blocks.height;
  scan.mcu_columns = header.mcu_columns();
  scan.mcus = mcus;
  const Size chroma = header.chroma_size();
  scan.chroma = {std::min(mcus.width * kBlockSide, chroma.width - mcus.x * kBlockSide),
                 std::min(mcus.height * kBlockSide, chroma.height - mcus.y * kBlockSide)};
  return scan;
}

}  // namespace

const Chain& StepRecorder::record(Canvas& canvas, const Program& program, Rng rng,
                                  const Options& options) {
  chain_.clear(options.room);
  taps_.trim();
  image_ = {};
  most_pixels_to_copy_ =
      std::max(kMostPixelsToCopy, int64_t{2} * options.size.width * options.size.height);
  decodes_on_cpu_ = options.decodes_on_cpu;
  pixel_bytes_ = kPixelBytes;
  canvas.recorder = this;
  program.transform(canvas, rng, options.size);
  canvas.record_rest(program.keeps_fractions());
  write(canvas, program, options);
  canvas.clock.charge(kTransform);
  return chain_;
}

const Chain& StepRecorder::make_on_cpu(Canvas& canvas, const Program& program, Rng rng,
                                       const Options& options) {
  chain_.clear(options.room);
  canvas.recorder = nullptr;
  const size_t bytes = program.sample_bytes(options.size);
  const auto [address, place] = chain_.add_input(bytes);
  program.transform(canvas, rng, options.size);
  program.write(canvas, place);
  chain_.add(Work::kCopy, static_cast<int>(bytes), {address, 0, 0, 0, 0},
             {options.target, 0, 0, 0, 0}, 0);
  return chain_;
}

void StepRecorder::crop_and_resize(Canvas& canvas, bool keeps_fractions) {
  const Geometry geometry = canvas.pending();
  const Rect window = geometry.window;
  const bool resizes = geometry.resizes() || keeps_fractions;
  const ResizePlan plan(geometry.crop.size(), geometry.resized, geometry.method,
                        geometry.was_mirrored);
  const PackedTaps* across = resizes ? &taps_.get(plan.across, window.x, window.width) : nullptr;
  const PackedTaps* down = resizes ? &taps_.get(plan.down, window.y, window.height) : nullptr;
  const Rect region =
      resizes ? within(geometry.crop, {across->begin, down->begin, across->end - across->begin,
                                       down->end - down->begin})
              : geometry.crop;

  const JpegDecoder* jpeg = canvas.undecoded_jpeg();
  const JpegHeader* header = jpeg ? jpeg->baseline_header() : nullptr;
  if (image_.address) {
    image_ = cropped(image_, region);
  } else if (!header || decodes_on_cpu_ || !try_to_decode(*header, region)) {
    const auto is_large = [&](Rect rect) {
      return int64_t{rect.width} * rect.height > most_pixels_to_copy_;
    };
    if ((is_large(region) || decodes_on_cpu_) && !keeps_fractions && !is_large(window)) {
      return upload(canvas.unmirrored_pixels());
    }
    if (is_large(region)) throw BetterOnCpu("the image is too large to copy");
    upload(canvas.fetch(region));
  }
  pixel_bytes_ = keeps_fractions ? kFloatPixelBytes : kPixelBytes;
  if (!resizes) return;

  if (geometry.method.passes == Passes::kUnrounded) {
    resize_pass(Work::kFloatsDown, *down, kFloatPixelBytes);
    resize_pass(Work::kFloatsAcross, *across, kFloatPixelBytes);
    if (!keeps_fractions) add(Work::kRound, window.size(), 0);
    return;
  }
  const bool changes_height = plan.down.from != plan.down.to;
  if (changes_height && plan.vertical_first) resize_pass(Work::kResizeDown, *down);
  if (plan.across.from != plan.across.to) resize_pass(Work::kResizeAcross, *across);
  if (changes_height && !plan.vertical_first) resize_pass(Work::kResizeDown, *down);
}

// False, with no step added, if the file is not one for the kernels.
bool StepRecorder::try_to_decode(const JpegHeader& header, Rect region) {
  const Rect mcus = mcus_for(header, region);
  const auto [mcu_width, mcu_height] = header.mcu_size();
  const Size size{mcus.width * mcu_width, mcus.height * mcu_height};
  const uint64_t blocks = uint64_t{1} * mcus.width * mcus.height * header.blocks_in_mcu();
  // Up to 6 bytes a pixel for coefficients, then pixels in their place, and 3 for samples.
  const uint64_t most_bytes = header.scan.size + uint64_t{9} * size.width * size.height;
  if (header.size.width < kMinInterpolatedWidth || most_bytes > chain_.room() ||
      !has_usual_codes(header) || !scan_.assign(header.scan)) {
    return false;
  }
  device::Scan scan = describe(header, mcus);
  const int interval = scan.mcus_in_interval =
      header.restart_interval ? header.restart_interval : header.mcu_count();
  const std::vector<uint32_t>& ends = scan_.interval_ends();
  if (ends.size() != size_t((header.mcu_count() - 1) / interval + 1)) return false;

  const int last_mcu = (mcus.y + mcus.height - 1) * scan.mcu_columns + mcus.x + mcus.width - 1;
  const int first = scan.first_interval = (mcus.y * scan.mcu_columns + mcus.x) / interval;
  scan.intervals = last_mcu / interval + 1 - first;
  const uint32_t begin = first ? ends[first - 1] : 0,
                 bits = ends[first + scan.intervals - 1] - begin;
  scan.threads_for_interval = static_cast<int>(
      std::clamp<uint64_t>(bits / scan.intervals / kBitsForThread, 1, device::kThreads));

  const auto [data, place] = chain_.add_input(sizeof scan + sizeof begin * (scan.intervals + 1));
  std::memcpy(place, &scan, sizeof scan);
  for (int i = 0; i <= scan.intervals; ++i) {
    const uint32_t bound = i ? ends[first + i - 1] - begin : 0;
    std::memcpy(place + sizeof scan + i * sizeof bound, &bound, sizeof bound);
  }
  const auto [address, bytes] = chain_.add_input(bits / 8 + kScanPadding);
  std::fill_n(std::copy_n(scan_.data() + begin / 8, bits / 8, bytes), kScanPadding, 0);

  const auto add_stage = [&, data = data](Work work, uint64_t items, uint64_t target_bytes) {
    const Image target{chain_.scratch_beside(image_.address, target_bytes), size.width, size.height,
                       1, size.width};
    chain_.add(work, static_cast<int>(items), std::exchange(image_, target), target, data);
  };
  image_.address = address;
  const int intervals_in_tile = device::kThreads / scan.threads_for_interval;
  const uint64_t pixels = uint64_t{1} * size.width * size.height;
  add_stage(Work::kEntropy, (scan.intervals - 1) / intervals_in_tile + 1,
            blocks * kBlockSize * sizeof(int16_t));
  add_stage(Work::kIdct, blocks, blocks * kBlockSize);
  add_stage(Work::kRgb, pixels / 4, pixels * kPixelBytes);
  image_ = cropped(image_, {region.x - mcus.x * mcu_width, region.y - mcus.y * mcu_height,
                            region.width, region.height});
  return true;
}

void StepRecorder::upload(View pixels) {
  const size_t row_bytes = size_t{kPixelBytes} * pixels.width;
  const auto [address, bytes] = chain_.add_input(row_bytes * pixels.height);
  for (int y = 0; y < pixels.height; ++y)
    std::memcpy(bytes + y * row_bytes, pixels.row(y), row_bytes);
  image_ = {address, pixels.width, pixels.height, 1, pixels.width};
}

void StepRecorder::resize_pass(Work work, const PackedTaps& taps, int pixel_bytes) {
  const bool is_across = work == Work::kResizeAcross || work == Work::kFloatsAcross;
  const Size size =
      is_across ? Size{taps.outputs, image_.height} : Size{image_.width, taps.outputs};
  add(work, size, chain_.add_input(taps.words.data(), taps.words.size() * sizeof(int32_t)),
      pixel_bytes);
}

void StepRecorder::mirror() { image_ = mirrored(image_, pixel_bytes_); }

void StepRecorder::apply(const Edit& edit) {
  const auto data = [&] { return chain_.add_input(&edit, sizeof edit); };
  switch (edit.kind) {
    case Edit::kVerticalFlip:
      image_ = flipped_vertically(image_);
      return;
    case Edit::kContrast:
    case Edit::kAutocontrast:
    case Edit::kEqualize:
      return add_in_place(Work::kEditByCounts, image_, data());
    case Edit::kFill:
      return add_in_place(Work::kEdit, cropped(image_, edit.rect), data());
    case Edit::kBlur:
    case Edit::kBoxBlur:
      return blur(edit);
    case Edit::kWarp:
      if (edit.sampling == Sampling::kNearest && !steps_in_fixed_point(edit.map, edit.size)) {
        return pick(edit);
      }
      [[fallthrough]];
    default:
      if (edit.is_in_place()) return add_in_place(Work::kEdit, image_, data());
      return add(Work::kEdit, edit.size, data());
  }
}

void StepRecorder::blur(const Edit& edit) {
  const Size size = size_of(image_);
  if (edit.kind == Edit::kBoxBlur) {
    const Box box = box_for(static_cast<float>(edit.amount));
    const uint64_t data = chain_.add_input(&box, sizeof box);
    for (int pass = 0; pass < 6; ++pass)
      add(pass < 3 ? Work::kBoxAcross : Work::kBoxDown, size, data);
    return;
  }
  const auto weights = [&](int side) {
    std::vector<float> words = half_kernel(side, edit.amount);
    words.insert(words.begin(), bit_cast<float>(static_cast<int>(words.size()) - 1));
    return chain_.add_input(words.data(), words.size() * sizeof(float));
  };
  add(Work::kBlurAcross, size, weights(edit.size.width), kFloatPixelBytes);
  add(Work::kBlurDown, size, weights(edit.size.height));
}

// Pillow adds up its steps one by one, which threads that start in the middle cannot match.
void StepRecorder::pick(const Edit& edit) {
  const Affine& map = edit.map;
  if (map.xy != 0 || map.yx != 0) throw BetterOnCpu("the map is too large for the GPU");
  std::vector<int32_t> words{static_cast<int32_t>(edit.fill)};
  const auto add_axis = [&](double origin, double step, int outputs, int size) {
    double at = origin + step / 2;
    for (int i = 0; i < outputs; ++i, at += step) {
      words.push_back(at >= 0 && at < size ? static_cast<int>(at) : -1);
    }
  };
  add_axis(map.x0, map.xx, edit.size.width, image_.width);
  add_axis(map.y0, map.yy, edit.size.height, image_.height);
  add(Work::kPick, edit.size, chain_.add_input(words.data(), words.size() * sizeof(int32_t)));
}

void StepRecorder::write(const Canvas& canvas, const Program& program, const Options& options) {
  const SampleLayout& layout = program.output().layout();
  const std::vector<uint8_t>& table = program.output().table();
  const auto [width, height] = options.size;
  if (layout.bytes(options.size) > INT32_MAX) throw Refusal("the sample is too large");
  const auto step = static_cast<int>(layout.step());
  const Image target{options.target, width, height, step, width * step};
  const device::Elements elements{layout.channels, layout.element_bytes,
                                  static_cast<int>(layout.row_start(options.size, 1, 0))};
  const uint64_t data = chain_.add_input(&elements, sizeof elements);
  chain_.add_input(table.data(), table.size());
  chain_.add(program.keeps_fractions() ? Work::kOutputFractions : Work::kOutput,
             (width + 3) / 4 * height, image_, target, data);
  for (const Patch& patch : canvas.patches) {
    const device::Painting painting{elements, fit_patch(patch, layout, options.size),
                                    options.quantiles};
    chain_.add(Work::kPaint, painting.patch.rect.width * painting.patch.rect.height, {}, target,
               chain_.add_input(&painting, sizeof painting));
  }
}

void StepRecorder::add(Work work, Size size, uint64_t data, int pixel_bytes) {
  // Reserving first refuses any size whose count of pixels would not fit an int.
  const uint64_t pixels = uint64_t{1} * size.width * size.height;
  const Image target{chain_.scratch_beside(image_.address, pixels * pixel_bytes), size.width,
                     size.height, 1, size.width};
  const int items = work == Work::kResizeAcross ? size.width * ((size.height + 3) / 4)
                    : work == Work::kResizeDown ? (size.width + 3) / 4 * size.height
                                                : size.width * size.height;
  chain_.add(work, items, std::exchange(image_, target), target, data);
}

void StepRecorder::add_in_place(Work work, Image area, uint64_t data) {
  chain_.add(work, area.width * area.height, area, area, data);
}

}  // namespace fastload

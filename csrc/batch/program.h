// The work for one sample: read its record, run the ops, and write the result into the batch.
#pragma once

#include "io/reader.h"
#include "ops/op.h"
#include "pixels/erased_patch.h"
#include "pixels/output.h"

namespace fastload {

inline PackedPixels raw_pixels(const Record& record, Bytes bytes) {
  const uint64_t pixels = uint64_t{record.width} * record.height;
  const bool is_grey = record.kind == Record::kMemory && bytes.size == pixels;
  if (pixels == 0 || pixels > INT32_MAX || (!is_grey && bytes.size != 3 * pixels)) {
    throw Refusal("the record's length does not match its size");
  }
  return {bytes.data,
          {static_cast<int>(record.width), static_cast<int>(record.height)},
          is_grey ? 1 : 3};
}

// One thread's scratch memory.
struct Workspace {
  // Reads the record and its header. Returns the number of bytes read.
  size_t open(Reader& reader, const Records& records, size_t row, int64_t max_pixels) {
    canvas.clock.start();
    const Record& record = records.rows[row];
    const Bytes bytes = reader.read(record, records.files, file);
    canvas.clock.charge(kRead);
    if (record.kind == Record::kRaw || record.is_in_memory()) {
      canvas.open(raw_pixels(record, bytes));
    } else {
      canvas.open(bytes);
      const auto [width, height] = canvas.size();
      if (int64_t{width} * height > max_pixels) throw Refusal("the image has too many pixels");
      canvas.clock.charge(kDecode);
    }
    return bytes.size;
  }

  Buffer file;
  Canvas canvas;
};

// Immutable, so all threads share it.
class Program {
 public:
  // `keeps_fractions`: the last resize works on floats, so its result is not rounded to levels.
  // Larger images than `max_pixels` are left to Pillow and its guard against decompression bombs.
  Program(const std::vector<OpSpec>& specs, Output output, bool keeps_fractions, int64_t max_pixels)
      : output_(std::move(output)), keeps_fractions_(keeps_fractions), max_pixels_(max_pixels) {
    for (const OpSpec& spec : specs) ops_.push_back(make_op(spec));
  }

  void transform(Canvas& canvas, Rng rng) const {
    canvas.patches.clear();
    for (const Op& op : ops_) op(canvas, rng);
  }

  // For a batch, whose samples must all come out as one size.
  void transform(Canvas& canvas, Rng rng, Size size) const {
    transform(canvas, rng);
    if (canvas.size() != size) throw Refusal("the sample has another size");
  }

  // `target` must have room for sample_bytes(canvas.size()).
  void write(Canvas& canvas, uint8_t* target) const {
    const auto finish = [&](auto image) {
      canvas.clock.charge(kTransform);
      output_.write(image, canvas.pending().mirrored, target);
      for (const Patch& patch : canvas.patches)
        paint(patch, output_.layout(), image.size(), target);
      canvas.clock.charge(kWrite);
    };
    if (keeps_fractions_) {
      finish(canvas.unmirrored_fractions());
    } else {
      finish(canvas.unmirrored_pixels());
    }
  }

  size_t sample_bytes(Size size) const { return output_.layout().bytes(size); }
  const Output& output() const { return output_; }
  bool keeps_fractions() const { return keeps_fractions_; }
  int64_t max_pixels() const { return max_pixels_; }

 private:
  std::vector<Op> ops_;
  Output output_;
  bool keeps_fractions_;
  int64_t max_pixels_;
};

}  // namespace fastload

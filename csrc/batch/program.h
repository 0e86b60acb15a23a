// The work for one sample: read its record, run the ops, and write the result into the batch.
#pragma once

#include <vector>

#include "io/reader.h"
#include "ops/canvas.h"
#include "ops/op.h"
#include "pixels/output.h"

namespace fastload {

// One thread's scratch memory.
struct Workspace {
  // Reads the record and its header. Returns the number of bytes read.
  size_t open(Reader& reader, const Records& records, size_t row, int64_t max_pixels);

  Buffer file;
  Canvas canvas;
};

// Immutable, so all threads share it.
class Program {
 public:
  // `keeps_fractions`: the last resize works on floats, so its result is not rounded to levels.
  // Larger images than `max_pixels` are left to Pillow and its guard against decompression bombs.
  Program(const std::vector<OpSpec>& specs, Output output, bool keeps_fractions,
          int64_t max_pixels);

  void transform(Canvas& canvas, Rng rng) const;

  // `target` must have room for sample_bytes(canvas.size()).
  void write(Canvas& canvas, uint8_t* target) const;

  size_t sample_bytes(Size size) const { return output_.bytes(size); }
  int64_t max_pixels() const { return max_pixels_; }

 private:
  std::vector<Op> ops_;
  Output output_;
  bool keeps_fractions_;
  int64_t max_pixels_;
};

}  // namespace fastload

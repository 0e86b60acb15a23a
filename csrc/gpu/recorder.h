// Turns one sample's ops into the chain of steps that the GPU's kernels run. The ops make their
// draws here on the host, exactly as for the CPU, so both give the same bytes.
#pragma once

#include "batch/program.h"
#include "gpu/chain.h"
#include "gpu/taps_cache.h"
#include "jpeg/scan.h"

namespace fastload {

// One thread's. It keeps its memory from sample to sample.
class StepRecorder final : private Recorder {
 public:
  struct Options {
    size_t room;          // The most GPU memory that a sample may use.
    uint64_t target;      // Where on the GPU the finished sample goes.
    uint64_t quantiles;   // Where `normal_quantiles()` lie on the GPU.
    bool decodes_on_cpu;  // And resizes there, to spare the GPU.
    Size size;            // What the sample must come out as.
  };

  // The canvas must have just been opened. The result lasts until the next call.
  const Chain& record(Canvas& canvas, const Program& program, Rng rng, const Options& options);
  // For when that throws BetterOnCpu: the one step copies the finished sample.
  const Chain& make_on_cpu(Canvas& canvas, const Program& program, Rng rng, const Options& options);

 private:
  void crop_and_resize(Canvas& canvas, bool keeps_fractions) override;
  void mirror() override;
  void apply(const Edit& edit) override;

  bool try_to_decode(const JpegHeader& header, Rect region);
  void upload(View pixels);
  void resize_pass(device::Work work, const PackedTaps& taps, int pixel_bytes = kPixelBytes);
  void blur(const Edit& edit);
  void pick(const Edit& edit);
  void write(const Canvas& canvas, const Program& program, const Options& options);

  // Adds a step from the image to a new one, which then takes its place.
  void add(device::Work work, Size size, uint64_t data, int pixel_bytes = kPixelBytes);
  void add_in_place(device::Work work, device::Image area, uint64_t data);

  Chain chain_;
  device::Image image_{};  // Its address is 0 until the sample's image has been taken.
  bool decodes_on_cpu_ = false;
  int64_t most_pixels_to_copy_ = 0;
  int pixel_bytes_ = kPixelBytes;
  UnstuffedScan scan_;
  TapsCache taps_;
};

}  // namespace fastload

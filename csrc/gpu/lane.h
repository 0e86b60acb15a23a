// Takes a batch from its records to its tensor on the GPU: nvJPEG decodes what it can, the CPU pool
// makes the rest, and one kernel (device/finish.cu) finishes them all. A lane is the stream and the
// buffers for one batch in flight.
#pragma once

#include "gpu/nvjpeg.h"
#include "gpu/staging.h"

namespace fastload {

struct FinishKernel {
  void* function;
  BatchLayout layout;
};

// The programs of `parts` must give interleaved RGB bytes. Refused places may hold anything.
struct GpuJob : Batch {
  size_t count = 0;
  size_t for_gpu = 0;               // The places from here on are the CPU's share.
  uint64_t target = 0;              // An address on the GPU.
  uintptr_t allocation_stream = 0;  // The target is ready once it has done its work so far.

  std::string decode_failure{};  // Why the CPU had to take the whole batch.
  std::string error{};           // Why there is no batch.
};

// The samples of a job that the CPU pool makes. The destructor waits until they are written.
class CpuWork {
 public:
  CpuWork(const GpuJob& job, Pool& pool, uint8_t* target, Size size,
          const std::vector<bool>& is_chosen)
      : pool_(pool), work_(new Job{{{{}, job.key, job.first_position}, size}, target}) {
    for (const Part& whole_part : job.parts) {
      Part& part = work_->parts.emplace_back(Part{{whole_part.files, {}}, whole_part.program, {}});
      for (size_t row = 0; row < whole_part.rows.size(); ++row) {
        if (!is_chosen[whole_part.places[row]]) continue;
        part.rows.push_back(whole_part.rows[row]);
        part.places.push_back(whole_part.places[row]);
      }
    }
    pool_.submit(work_);
  }
  ~CpuWork() { wait(); }
  CpuWork(const CpuWork&) = delete;

  void add_results_to(GpuJob& job) {
    wait();
    job.refused.insert(job.refused.end(), work_->refused.begin(), work_->refused.end());
    job.bytes_read += work_->bytes_read;
  }

 private:
  void wait() {
    while (!pool_.wait(*work_, std::chrono::hours(1))) {
    }
  }

  Pool& pool_;
  const std::shared_ptr<Job> work_;
};

class GpuLane {
 public:
  // The calling thread must be inside a ContextScope.
  void run(GpuJob& job, const FinishKernel& kernel, Nvjpeg& nvjpeg, Pool& pool) {
    StageClock clock;
    clock.start();
    samples_ = staging_.stage(job, job.count, job.for_gpu);
    std::vector<bool> on_cpu(job.count);
    for (size_t place = 0; place < job.count; ++place) on_cpu[place] = samples_[place].length == 0;
    clock.charge(kRead);

    const Size size = kernel.layout.size;
    const size_t sample_bytes = 3 * size_t(size.width) * size.height;
    uint8_t* made = made_on_cpu_.reserve(job.count * sample_bytes);
    CpuWork cpu_work(job, pool, made, size, on_cpu);
    try {
      job.bytes_read += decode(nvjpeg);
    } catch (const GpuError& error) {
      job.decode_failure = error.what();
      on_cpu.flip();
      CpuWork(job, pool, made, size, on_cpu).add_results_to(job);
      on_cpu.assign(job.count, true);
    }
    cpu_work.add_results_to(job);
    clock.charge(kDecode);

    upload_cpu_samples(job, on_cpu, made, size, sample_bytes);
    finish(job, kernel);
    clock.charge(kTransform);
    job.nanoseconds = clock.nanoseconds;
  }

 private:
  static constexpr unsigned kTileWidth = 32, kTileHeight = 8;

  static size_t pitch_of(const StagedImage& image) {
    return (3 * size_t(image.size.width) + 15) / 16 * 16;
  }

  // Leaves each staged sample pointing to its pixels. Returns the bytes of JPEG.
  int64_t decode(Nvjpeg& nvjpeg) {
    size_t jpeg_bytes = 0, pixel_bytes = 0;
    for (const StagedImage& sample : samples_) {
      jpeg_bytes += sample.length;
      pixel_bytes += pitch_of(sample) * sample.size.height;
    }
    if (jpeg_bytes == 0) return 0;
    // From pageable memory, each upload would hold the lock that training's launches need.
    uint8_t* jpeg = jpegs_.reserve(jpeg_bytes);
    uint64_t pixels = decoded_.reserve(pixel_bytes);
    NvjpegBatch batch;
    for (StagedImage& sample : samples_) {
      if (sample.length == 0) continue;
      std::memcpy(jpeg, reinterpret_cast<const void*>(sample.address), sample.length);
      batch.jpegs.push_back(jpeg);
      batch.lengths.push_back(sample.length);
      batch.images.push_back({{pixels}, {pitch_of(sample)}});
      jpeg += sample.length;
      sample.address = pixels;
      sample.length = static_cast<uint32_t>(pitch_of(sample));
      pixels += pitch_of(sample) * sample.size.height;
    }
    nvjpeg.decode(batch, stream_);
    return static_cast<int64_t>(jpeg_bytes);
  }

  // These are already at their final size, so they are described to the kernel as a plain copy.
  void upload_cpu_samples(const GpuJob& job, const std::vector<bool>& on_cpu, const uint8_t* made,
                          Size size, size_t sample_bytes) {
    const auto pitch = static_cast<uint32_t>(3 * size.width);
    const uint64_t uploaded = uploaded_.reserve(job.count * sample_bytes);
    for (size_t first = 0, end = 0; first < job.count; first = ++end) {
      for (; end < job.count && on_cpu[end]; ++end) {
        samples_[end] = {
            uploaded + end * sample_bytes, pitch, size, whole(size), size, 0, 0, 0, 0, {1, 1}};
      }
      const size_t offset = first * sample_bytes;
      if (end > first)
        stream_.upload(uploaded + offset, made + offset, (end - first) * sample_bytes);
    }
  }

  void finish(GpuJob& job, FinishKernel kernel) {
    const size_t table_bytes = samples_.size() * sizeof(StagedImage);
    uint64_t table = table_.reserve(table_bytes);
    stream_.upload(table, samples_.data(), table_bytes);
    const auto [width, height] = kernel.layout.size;
    const size_t tiles = job.count * ((width + kTileWidth - 1) / kTileWidth) *
                         ((height + kTileHeight - 1) / kTileHeight);
    stream_.follow(job.allocation_stream);
    void* arguments[] = {&table, &job.target, &kernel.layout};
    stream_.launch(kernel.function, static_cast<unsigned>(tiles), kTileWidth, kTileHeight,
                   arguments);
    stream_.wait();
  }

  Staging staging_{false};
  std::vector<StagedImage> samples_;
  cuda::Stream stream_;
  cuda::PinnedBuffer jpegs_, made_on_cpu_;
  cuda::DeviceBuffer decoded_, uploaded_, table_;
};

}  // namespace fastload

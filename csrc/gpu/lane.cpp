#include "gpu/lane.h"

#include <cstring>
#include <functional>

namespace fastload {
namespace {

constexpr unsigned kTileWidth = 32, kTileHeight = 8;

size_t pitch_of(const StagedImage& image) { return (3 * size_t(image.size.width) + 15) / 16 * 16; }

class Finally {
 public:
  explicit Finally(std::function<void()> action) : action_(std::move(action)) {}
  ~Finally() { action_(); }
  Finally(const Finally&) = delete;

 private:
  std::function<void()> action_;
};

// The samples of a job that the CPU pool makes. The destructor waits until they are written.
class CpuWork {
 public:
  CpuWork(const GpuJob& job, Pool& pool, uint8_t* target, const std::vector<bool>& is_chosen)
      : pool_(pool) {
    work_->target = target;
    work_->size = job.kernel.layout.size;
    work_->key = job.key;
    work_->first_position = job.first_position;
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
  const std::shared_ptr<Job> work_ = std::make_shared<Job>();
};

}  // namespace

class GpuLane {
 public:
  void run(GpuJob& job, Gpu& gpu, Pool& pool) {
    StageClock clock;
    clock.start();
    samples_ = staging_.stage(job, job.count, job.for_gpu);
    std::vector<bool> on_cpu(job.count);
    for (size_t place = 0; place < job.count; ++place) on_cpu[place] = samples_[place].length == 0;
    clock.charge(kRead);

    const size_t sample_bytes =
        3 * size_t(job.kernel.layout.size.width) * job.kernel.layout.size.height;
    uint8_t* made = made_on_cpu_.reserve(job.count * sample_bytes);
    CpuWork cpu_work(job, pool, made, on_cpu);
    try {
      job.bytes_read += decode(gpu);
    } catch (const GpuError& error) {
      job.decode_failure = error.what();
      on_cpu.flip();
      CpuWork(job, pool, made, on_cpu).add_results_to(job);
      on_cpu.assign(job.count, true);
    }
    cpu_work.add_results_to(job);
    clock.charge(kDecode);

    upload_cpu_samples(job, on_cpu, made, sample_bytes);
    finish(job);
    clock.charge(kTransform);
    job.nanoseconds = clock.nanoseconds;
  }

 private:
  // Leaves each staged sample pointing to its pixels. Returns the bytes of JPEG.
  int64_t decode(Gpu& gpu) {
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
    gpu.decode(batch, stream_);
    return static_cast<int64_t>(jpeg_bytes);
  }

  // These are already at their final size, so they are described to the kernel as a plain copy.
  void upload_cpu_samples(const GpuJob& job, const std::vector<bool>& on_cpu, const uint8_t* made,
                          size_t sample_bytes) {
    const Size size = job.kernel.layout.size;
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

  void finish(GpuJob& job) {
    const size_t table_bytes = samples_.size() * sizeof(StagedImage);
    uint64_t table = table_.reserve(table_bytes);
    stream_.upload(table, samples_.data(), table_bytes);
    const auto [width, height] = job.kernel.layout.size;
    const size_t tiles = job.count * ((width + kTileWidth - 1) / kTileWidth) *
                         ((height + kTileHeight - 1) / kTileHeight);
    void* arguments[] = {&table, &job.target, &job.kernel.layout};
    stream_.launch(job.kernel.function, static_cast<unsigned>(tiles), kTileWidth, kTileHeight,
                   arguments);
    stream_.wait();
  }

  Staging staging_{false};
  std::vector<StagedImage> samples_;
  cuda::Stream stream_;
  cuda::PinnedBuffer jpegs_, made_on_cpu_;
  cuda::DeviceBuffer decoded_, uploaded_, table_;
};

Gpu::Gpu(int device, const std::string& nvjpeg_path, bool allow_hardware, int decodes_at_once)
    : device_(device), idle_states_(decodes_at_once) {
  const cuda::ContextScope context(device);
  nvjpeg_ = std::make_unique<Nvjpeg>(nvjpeg_path, allow_hardware);
}

Gpu::~Gpu() = default;

void Gpu::run(GpuJob& job, Pool& pool) {
  std::unique_ptr<GpuLane> lane;
  {
    std::lock_guard lock(mutex_);
    if (!idle_lanes_.empty()) {
      lane = std::move(idle_lanes_.back());
      idle_lanes_.pop_back();
    }
  }
  if (!lane) lane = std::make_unique<GpuLane>();
  const Finally give_back([&] {
    std::lock_guard lock(mutex_);
    idle_lanes_.push_back(std::move(lane));
  });
  lane->run(job, *this, pool);
}

// Only a few decodes run at once, because nvJPEG burns a core while it waits for the hardware.
void Gpu::decode(NvjpegBatch& batch, const cuda::Stream& stream) {
  NvjpegState state;
  {
    std::unique_lock lock(mutex_);
    state_freed_.wait(lock, [&] { return !idle_states_.empty(); });
    state = idle_states_.back();
    idle_states_.pop_back();
  }
  const Finally give_back([&] {
    std::lock_guard lock(mutex_);
    idle_states_.push_back(state);
    state_freed_.notify_one();
  });
  state.decode(*nvjpeg_, batch, stream);
}

}  // namespace fastload

// The only file that knows about Python. fastload/_core.pyi documents what it exports.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <cstring>

#include "batch/pool.h"
#include "gpu/pool.h"
#include "gpu/staging.h"
#include "io/crc32c.h"
#include "jpeg/encoder.h"
#include "platform/simd.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace fastload {
namespace {

using Pixels = nb::ndarray<const uint8_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using RecordBytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Places = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Target = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using NewArray = nb::ndarray<nb::numpy, uint8_t>;
using Pair = std::pair<int, int>;

// Releases the GIL. Python ends a daemon thread that asks for it back during shutdown by unwinding
// its stack, which would abort the process from a destructor, so such a thread sleeps instead.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  ~Unlocked() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

// Threads may outlive the Python object, so it holds the program by a pointer that they can share.
struct ProgramHandle {
  std::shared_ptr<const Program> program;
};

Workspace& own_workspace() {
  thread_local Workspace workspace;
  return workspace;
}

Bytes bytes_of(const nb::bytes& data) {
  return {static_cast<const uint8_t*>(data.data()), data.size()};
}

PackedPixels packed(const Pixels& pixels) {
  if (pixels.size() == 0 || (pixels.shape(2) != 1 && pixels.shape(2) != 3)) {
    throw std::invalid_argument("pixels must be height x width x 1 or 3, and not empty");
  }
  return {pixels.data(),
          {static_cast<int>(pixels.shape(1)), static_cast<int>(pixels.shape(0))},
          static_cast<int>(pixels.shape(2))};
}

NewArray to_array(std::unique_ptr<uint8_t[]> data, std::initializer_list<size_t> shape) {
  const nb::capsule owner(data.get(), [](void* p) noexcept { delete[] static_cast<uint8_t*>(p); });
  return NewArray(data.release(), shape, owner);
}

// `open` puts an image on the canvas; the result is its bilinear resize, as packed RGB.
template <class Open>
NewArray resized_rgb(Size size, Open open) {
  static const Output rgb = Output::identity(3, true);
  std::unique_ptr<uint8_t[]> data;
  {
    const Unlocked unlocked;
    Canvas& canvas = own_workspace().canvas;
    open(canvas);
    canvas.resize(size, {Filter::kBilinear, Passes::kCheaperFirst});
    const View view = canvas.pixels();
    data.reset(new uint8_t[rgb.bytes(size)]);
    rgb.write(view, false, data.get());
  }
  return to_array(std::move(data),
                  {static_cast<size_t>(size.height), static_cast<size_t>(size.width), 3});
}

void bind_codecs(nb::module_& module) {
  module.def("crc32c", [](const RecordBytes& data) {
    // Taking the GIL back can cost more than a small checksum does.
    std::optional<Unlocked> unlocked;
    if (data.size() > size_t{1} << 20) unlocked.emplace();
    return crc32c(data.data(), data.size());
  });
  module.def("jpeg_size", [](const nb::bytes& data) -> std::optional<Pair> {
    try {
      JpegDecoder decoder;
      const Size size = decoder.open(bytes_of(data));
      if (decoder.is_decodable()) return Pair{size.width, size.height};
    } catch (const Refusal&) {
    }
    return std::nullopt;
  });
  module.def("check_jpeg", [](const nb::bytes& data) -> std::optional<std::string> {
    const Bytes bytes = bytes_of(data);
    const Unlocked unlocked;
    try {
      JpegDecoder decoder;
      decoder.open(bytes);
      decoder.check(own_workspace().file);
    } catch (const Refusal& refusal) {
      return refusal.what();
    }
    return std::nullopt;
  });
  module.def(
      "decode_jpeg",
      [](const nb::bytes& data, int width, int height) {
        return resized_rgb({width, height},
                           [bytes = bytes_of(data)](Canvas& canvas) { canvas.open_jpeg(bytes); });
      },
      "data"_a, "width"_a, "height"_a);
  module.def(
      "resize",
      [](const Pixels& pixels, int width, int height) {
        return resized_rgb({width, height},
                           [&](Canvas& canvas) { canvas.open_packed(packed(pixels)); });
      },
      "pixels"_a, "width"_a, "height"_a);
  module.def(
      "encode_jpeg",
      [](const Pixels& pixels, int quality, const std::string& subsampling) {
        static const std::map<std::string, Size> blocks = {
            {"444", {1, 1}}, {"422", {2, 1}}, {"420", {2, 2}}};
        const PackedPixels rgb = packed(pixels);
        if (rgb.channels != 3 || !blocks.count(subsampling)) {
          throw std::invalid_argument("expected RGB pixels and a subsampling of 444, 422 or 420");
        }
        std::vector<uint8_t> jpeg;
        {
          const Unlocked unlocked;
          jpeg = encode_jpeg(rgb.data, rgb.size, quality, blocks.at(subsampling));
        }
        return nb::bytes(jpeg.data(), jpeg.size());
      },
      "pixels"_a, "quality"_a, "subsampling"_a);
}

OpSpec to_spec(nb::handle op) {
  OpSpec spec;
  spec.name = nb::cast<std::string>(op.attr("name"));
  for (const auto [name, value] : nb::cast<nb::dict>(op.attr("arguments"))) {
    const auto key = nb::cast<std::string>(name);
    if (nb::isinstance<nb::str>(value)) {
      spec.words[key] = nb::cast<std::string>(value);
    } else if (nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value)) {
      spec.numbers[key] = nb::cast<std::vector<double>>(value);
    } else {
      spec.numbers[key] = {nb::cast<double>(value)};
    }
  }
  for (const nb::handle child : op.attr("children")) spec.children.push_back(to_spec(child));
  return spec;
}

Part to_part(const ProgramHandle& handle, nb::handle records) {
  Part part;
  part.program = handle.program;
  for (const nb::handle file : records.attr("files")) {
    const auto path = nb::cast<nb::bytes>(file);
    part.files.emplace_back(path.c_str(), path.size());
  }
  const auto rows = nb::cast<RecordBytes>(records.attr("rows").attr("view")("u1"));
  part.records.resize(rows.size() / sizeof(Record));
  if (part.records.empty()) throw std::invalid_argument("there are no records");
  std::memcpy(part.records.data(), rows.data(), part.records.size() * sizeof(Record));
  return part;
}

using PartArguments = std::vector<std::tuple<ProgramHandle, nb::object, Places>>;

std::vector<Part> to_parts(const PartArguments& arguments, size_t count) {
  std::vector<Part> parts;
  for (const auto& [handle, records, places] : arguments) {
    Part& part = parts.emplace_back(to_part(handle, records));
    part.places.assign(places.data(), places.data() + places.size());
    const auto fits = [&](int64_t place) { return static_cast<size_t>(place) < count; };
    if (part.places.size() != part.records.size() ||
        !std::all_of(part.places.begin(), part.places.end(), fits)) {
      throw std::invalid_argument("each record needs a place inside the batch");
    }
  }
  return parts;
}

// Opens one sample, given as pixels or as a single record, and runs the ops, all without the GIL.
template <class Finish>
auto transform_one(const ProgramHandle& handle, nb::handle sample, Rng rng, Finish finish) {
  Pixels pixels;
  Part part;
  if (!nb::try_cast(sample, pixels)) part = to_part(handle, sample);
  const Unlocked unlocked;
  Workspace& workspace = own_workspace();
  if (pixels.is_valid()) {
    workspace.canvas.open_packed(packed(pixels));
  } else {
    Reader reader;
    const Record& record = part.records.front();
    workspace.open(reader, record, part.path_of(record), handle.program->max_pixels());
  }
  handle.program->transform(workspace.canvas, rng);
  return finish(workspace.canvas);
}

void bind_staging(nb::module_& module) {
  nb::class_<Staging>(module, "Staging")
      .def(nb::init<bool>(), "avoids_subsampled"_a)
      .def("stage", [](Staging& self, const PartArguments& arguments, size_t count, uint64_t key,
                       uint64_t first_position) {
        const std::vector<Part> parts = to_parts(arguments, count);
        std::vector<StagedImage> images;
        {
          const Unlocked unlocked;
          images = self.stage(parts, count, count, key, first_position);
        }
        return nb::bytearray(images.data(), images.size() * sizeof(StagedImage));
      });
}

void bind_program(nb::module_& module) {
  using Arithmetic = std::tuple<double, std::vector<double>, std::vector<double>>;
  nb::class_<ProgramHandle>(module, "Program")
      .def(
          "__init__",
          [](ProgramHandle* self, const nb::iterable& ops, const nb::bytes& table, int channels,
             bool interleaved, const std::optional<Arithmetic>& formula, bool keeps_fractions,
             int64_t max_pixels) {
            std::vector<OpSpec> specs;
            for (const nb::handle op : ops) specs.push_back(to_spec(op));
            const auto [values, size] = bytes_of(table);
            Output output({values, values + size}, channels,
                          static_cast<int>(size / 256) / std::max(channels, 1), interleaved);
            if (formula) std::apply([&](auto&... all) { output.offer_formula(all...); }, *formula);
            new (self) ProgramHandle{
                std::make_shared<Program>(specs, std::move(output), keeps_fractions, max_pixels)};
          },
          "ops"_a, "table"_a, "channels"_a, "interleaved"_a, "formula"_a.none(),
          "keeps_fractions"_a, "max_pixels"_a)
      .def("measure",
           [](const ProgramHandle& self, nb::handle sample, uint64_t key, uint64_t position) {
             return transform_one(self, sample, Rng(key, position), [](Canvas& canvas) {
               return Pair{canvas.size().width, canvas.size().height};
             });
           })
      .def("run",
           [](const ProgramHandle& self, nb::handle sample, uint64_t key, uint64_t position) {
             std::unique_ptr<uint8_t[]> data;
             const Size size = transform_one(self, sample, Rng(key, position), [&](Canvas& canvas) {
               const Size result = canvas.size();
               data.reset(new uint8_t[self.program->sample_bytes(result)]);
               self.program->write(canvas, data.get());
               return result;
             });
             return std::tuple(to_array(std::move(data), {self.program->sample_bytes(size)}),
                               size.width, size.height);
           });
}

template <class Work>
struct Ticket {
  std::shared_ptr<Work> job;
};

// Holds a pool of threads, and keeps each job's memory alive for as long as they may write to it.
template <class Threads, class Work>
class Keeper {
 public:
  explicit Keeper(std::shared_ptr<Threads> pool) : pool_(std::move(pool)) {}
  Keeper(const Keeper&) = delete;
  ~Keeper() { close(); }

  Ticket<Work> start(std::shared_ptr<Work> job, nb::object memory, const PartArguments& sources) {
    const std::shared_ptr<Threads> pool = running();
    pending_[job.get()] = {job, std::move(memory), sources};
    pool->submit(job);
    return {job};
  }

  bool finish(const Work& job, double seconds) {
    const std::shared_ptr<Threads> pool = running();
    {
      const Unlocked unlocked;
      if (!pool->wait(job, std::chrono::duration<double>(seconds))) return false;
    }
    pending_.erase(&job);
    return true;
  }

  void close() {
    // A forked child has the pool's memory but not its threads, so it can neither lock nor join.
    if (getpid() != owner_) new std::shared_ptr<Threads>(pool_);
    // A thread still inside finish() keeps the pool running, and so needs the memory too.
    const bool last_user = pool_.use_count() == 1;
    pool_.reset();
    if (last_user) pending_.clear();
  }

  std::shared_ptr<Threads> running() const {
    if (getpid() != owner_) {
      throw std::runtime_error(
          "this iterator began before the process forked: call iter(loader) again in the child");
    }
    if (!pool_) throw std::runtime_error("the loader's threads have stopped");
    return pool_;
  }

 private:
  struct Pending {
    std::shared_ptr<Work> job;
    nb::object memory;
    PartArguments sources;
  };

  const pid_t owner_ = getpid();
  std::map<const Work*, Pending> pending_;
  std::shared_ptr<Threads> pool_;
};

void bind_pool(nb::module_& module) {
  using Handle = Keeper<Pool, Job>;
  nb::class_<Ticket<Job>>(module, "Job");
  nb::class_<Handle>(module, "Pool")
      .def("__init__",
           [](Handle* self, int threads) { new (self) Handle(std::make_shared<Pool>(threads)); })
      .def("submit",
           [](Handle& self, const PartArguments& parts, const nb::object& memory, Pair size,
              uint64_t key, uint64_t first_position) {
             const auto target = nb::cast<Target>(memory, false);
             const auto job = std::make_shared<Job>();
             job->target = target.data();
             job->size = {size.first, size.second};
             job->key = key;
             job->first_position = first_position;
             size_t sample_bytes = 1;
             for (const auto& part : parts) {
               sample_bytes =
                   std::max(sample_bytes, std::get<0>(part).program->sample_bytes(job->size));
             }
             job->parts = to_parts(parts, target.size() / sample_bytes);
             return self.start(job, memory, parts);
           })
      .def("wait",
           [](Handle& self, const Ticket<Job>& ticket, double seconds) -> nb::object {
             const Job& job = *ticket.job;
             if (!self.finish(job, seconds)) return nb::none();
             return nb::make_tuple(job.refused, job.nanoseconds, job.bytes_read);
           })
      .def("set_active", [](Handle& self, int count) { self.running()->set_active(count); })
      .def("read_ahead",
           [](Handle& self, nb::handle records, uint64_t first_position) {
             self.running()->read_ahead(to_part({}, records), first_position);
           })
      .def("close", &Handle::close);
}

void bind_read_ahead(nb::module_& module) {
  using Handle = Keeper<ReadAhead, Job>;
  nb::class_<Handle>(module, "ReadAhead")
      .def("__init__", [](Handle* self) { new (self) Handle(std::make_shared<ReadAhead>()); })
      .def(
          "request",
          [](Handle& self, nb::handle records, uint64_t first_position) {
            Part part = to_part({}, records);
            self.running()->request(part.files, std::move(part.records), first_position);
          },
          "records"_a, "first_position"_a)
      .def(
          "reached", [](Handle& self, uint64_t position) { self.running()->reached(position); },
          "position"_a)
      .def("close", &Handle::close);
}

struct GpuHandle {
  std::shared_ptr<Gpu> gpu;
};

struct GpuPoolHandle {
  Keeper<GpuPool, GpuJob> keeper;
  void* kernel;
  GpuLayout layout;
};

void bind_gpu(nb::module_& module) {
  nb::exception<GpuError>(module, "GpuError", PyExc_RuntimeError);
  module.def("load_kernel", [](int device, const nb::bytes& image, const char* name) {
    const cuda::ContextScope context(device);
    return reinterpret_cast<uintptr_t>(cuda::load_kernel(image.data(), name));
  });
  module.def("new_stream", [](int device) {
    const cuda::ContextScope context(device);
    return reinterpret_cast<uintptr_t>(cuda::Stream().handle());
  });
  nb::class_<GpuHandle>(module, "Gpu")
      .def("__init__",
           [](GpuHandle* self, int device, const std::string& path, bool hardware, int at_once) {
             new (self) GpuHandle{std::make_shared<Gpu>(device, path, hardware, at_once)};
           })
      .def_prop_ro("uses_hardware", [](GpuHandle& self) { return self.gpu->uses_hardware(); });
}

void bind_gpu_pool(nb::module_& module) {
  using Colour = std::array<float, 3>;
  nb::class_<Ticket<GpuJob>>(module, "GpuJob");
  nb::class_<GpuPoolHandle>(module, "GpuPool")
      .def(
          "__init__",
          [](GpuPoolHandle* self, const GpuHandle& handle, int lanes, int cpu_threads,
             uintptr_t kernel, Pair size, bool channels_last, Colour gain, Colour offset) {
            const auto [width, height] = size;
            new (self) GpuPoolHandle{
                Keeper<GpuPool, GpuJob>(std::make_shared<GpuPool>(handle.gpu, lanes, cpu_threads)),
                reinterpret_cast<void*>(kernel),
                {{width, height},
                 channels_last ? 1 : width * height,
                 channels_last ? 3 : 1,
                 gain,
                 offset}};
          },
          "gpu"_a, "lanes"_a, "cpu_threads"_a, "kernel"_a, "size"_a, "channels_last"_a, "gain"_a,
          "offset"_a)
      .def("submit",
           [](GpuPoolHandle& self, const PartArguments& parts, const nb::object& memory,
              uint64_t address, size_t count, size_t for_gpu, uint64_t key,
              uint64_t first_position) {
             const auto job = std::make_shared<GpuJob>();
             job->parts = to_parts(parts, count);
             job->count = count;
             job->for_gpu = for_gpu;
             job->key = key;
             job->first_position = first_position;
             job->kernel = self.kernel;
             job->layout = self.layout;
             job->target = address;
             return self.keeper.start(job, memory, parts);
           })
      .def("wait",
           [](GpuPoolHandle& self, const Ticket<GpuJob>& ticket, double seconds) -> nb::object {
             const GpuJob& job = *ticket.job;
             if (!self.keeper.finish(job, seconds)) return nb::none();
             return nb::make_tuple(job.refused, job.nanoseconds, job.bytes_read, job.decode_failure,
                                   job.error);
           })
      .def("close", [](GpuPoolHandle& self) { self.keeper.close(); });
}

}  // namespace
}  // namespace fastload

NB_MODULE(_core, module) {
  using namespace fastload;
  // A script may well end in the middle of an epoch; that is no leak to warn about.
  nb::set_leak_warnings(false);
  nb::exception<Refusal>(module, "Refusal", PyExc_ValueError);
  module.def("simd_level", [] { return use_avx2() ? "avx2" : "portable"; });
  module.def("allow_simd", allow_simd);
  bind_codecs(module);
  bind_program(module);
  bind_staging(module);
  bind_pool(module);
  bind_read_ahead(module);
  bind_gpu(module);
  bind_gpu_pool(module);
}

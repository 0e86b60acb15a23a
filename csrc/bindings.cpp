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

#include "crc32c.h"
#include "jpeg_encoder.h"
#include "pool.h"
#include "simd.h"
#include "staging.h"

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
  using Parts = std::vector<std::tuple<ProgramHandle, nb::object, Places>>;
  nb::class_<Staging>(module, "Staging")
      .def(nb::init<>())
      .def("stage", [](Staging& self, const Parts& arguments, size_t count, uint64_t key,
                       uint64_t first_position) {
        std::vector<Part> parts;
        for (const auto& [handle, records, places] : arguments) {
          parts.push_back(to_part(handle, records));
          parts.back().places.assign(places.data(), places.data() + places.size());
        }
        std::vector<StagedImage> images;
        {
          const Unlocked unlocked;
          images = self.stage(parts, count, key, first_position);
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

struct JobHandle {
  std::shared_ptr<Job> job;
};

// Keeps each job's memory alive for as long as the threads may write to it.
class PoolHandle {
 public:
  using PartArguments = std::tuple<ProgramHandle, nb::object, Places>;

  explicit PoolHandle(int threads) : pool_(std::make_shared<Pool>(threads)) {}
  PoolHandle(const PoolHandle&) = delete;
  ~PoolHandle() { close(); }

  JobHandle submit(const std::vector<PartArguments>& parts, const Target& target, Pair size,
                   uint64_t key, uint64_t first_position) {
    const auto job = std::make_shared<Job>();
    job->target = target.data();
    job->size = {size.first, size.second};
    job->key = key;
    job->first_position = first_position;
    for (const auto& [handle, records, places] : parts) {
      Part& part = job->parts.emplace_back(to_part(handle, records));
      part.places.assign(places.data(), places.data() + places.size());
      const size_t room =
          target.size() / std::max<size_t>(1, part.program->sample_bytes(job->size));
      const auto fits = [&](int64_t place) { return static_cast<size_t>(place) < room; };
      if (part.places.size() != part.records.size() ||
          !std::all_of(part.places.begin(), part.places.end(), fits)) {
        throw std::invalid_argument("each record needs a place inside the batch");
      }
    }
    const std::shared_ptr<Pool> pool = running();
    pending_[job.get()] = {job, target, parts};
    pool->submit(job);
    return {job};
  }

  nb::object wait(const JobHandle& handle, double seconds) {
    const std::shared_ptr<Pool> pool = running();
    const Job& job = *handle.job;
    {
      const Unlocked unlocked;
      if (!pool->wait(job, std::chrono::duration<double>(seconds))) return nb::none();
    }
    pending_.erase(&job);
    return nb::make_tuple(job.refused, job.nanoseconds, job.bytes_read);
  }

  void set_active(int count) { running()->set_active(count); }

  void read_ahead(nb::handle records, uint64_t first_position) {
    running()->read_ahead(to_part({}, records), first_position);
  }

  void close() {
    // A forked child has the pool's memory but not its threads, so it can neither lock nor join.
    if (getpid() != owner_) new std::shared_ptr<Pool>(pool_);
    // A thread still inside wait() keeps the pool running, and so needs the memory too.
    const bool last_user = pool_.use_count() == 1;
    pool_.reset();
    if (last_user) pending_.clear();
  }

 private:
  struct Pending {
    std::shared_ptr<Job> job;
    Target target;
    std::vector<PartArguments> sources;
  };

  std::shared_ptr<Pool> running() const {
    if (getpid() != owner_) {
      throw std::runtime_error(
          "this iterator began before the process forked: call iter(loader) again in the child");
    }
    if (!pool_) throw std::runtime_error("the loader's threads have stopped");
    return pool_;
  }

  const pid_t owner_ = getpid();
  std::map<const Job*, Pending> pending_;
  std::shared_ptr<Pool> pool_;
};

void bind_pool(nb::module_& module) {
  nb::class_<JobHandle>(module, "Job");
  nb::class_<PoolHandle>(module, "Pool")
      .def(nb::init<int>())
      .def("submit", &PoolHandle::submit, "parts"_a, "target"_a.noconvert(), "size"_a, "key"_a,
           "first_position"_a)
      .def("wait", &PoolHandle::wait)
      .def("set_active", &PoolHandle::set_active)
      .def("read_ahead", &PoolHandle::read_ahead)
      .def("close", &PoolHandle::close);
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
}

// Python's calls for decoding on the GPU: `Staging` for DALI, and the rest for nvJPEG.
#include "bindings/owner.h"
#include "gpu/pool.h"

namespace fastload {
namespace {

nb::bytearray stage(Staging& self, const PyParts& parts, size_t count, uint64_t key,
                    uint64_t first_position) {
  const Batch batch = to_batch(parts, count, key, first_position);
  const auto images = without_gil([&] { return self.stage(batch, count, count); });
  return nb::bytearray(images.data(), images.size() * sizeof(StagedImage));
}

uintptr_t load_kernel(int device, const nb::bytes& image, const char* name) {
  const cuda::ContextScope context(device);
  return reinterpret_cast<uintptr_t>(cuda::find_kernel(cuda::load_module(image.data()), name));
}

uintptr_t new_stream(int device) {
  const cuda::ContextScope context(device);
  return reinterpret_cast<uintptr_t>(cuda::Stream().handle());
}

void construct_gpu(Shared<Gpu>* self, int device, const std::string& path, bool hardware,
                   int at_once) {
  const cuda::ContextScope context(device);
  new (self) Shared<Gpu>{std::shared_ptr<Gpu>(new Gpu{device, {path, hardware, at_once}})};
}

void construct_pool(Owner<GpuPool>* self, const Shared<Gpu>& gpu, int lanes, int cpu_threads,
                    uintptr_t kernel, Pair size, bool channels_last, std::array<float, 3> gain,
                    std::array<float, 3> offset) {
  const auto [width, height] = size;
  BatchLayout layout{
      {width, height}, channels_last ? 1 : width * height, channels_last ? 3 : 1, {}, {}};
  std::copy(gain.begin(), gain.end(), layout.gain);
  std::copy(offset.begin(), offset.end(), layout.offset);
  const FinishKernel finish{reinterpret_cast<void*>(kernel), layout};
  new (self) Owner<GpuPool>(gpu.pointer, lanes, cpu_threads, finish);
}

Shared<GpuJob> submit(Owner<GpuPool>& self, const PyParts& parts, const nb::object& memory,
                      uint64_t address, uintptr_t stream, size_t count, size_t for_gpu,
                      uint64_t key, uint64_t first_position) {
  GpuJob job{to_batch(parts, count, key, first_position), count, for_gpu, address, stream};
  return self.submit(std::make_shared<GpuJob>(std::move(job)), memory, parts);
}

auto wait(Owner<GpuPool>& self, const Shared<GpuJob>& job, double seconds) {
  return self.wait(job.pointer, seconds, job.pointer->decode_failure, job.pointer->error);
}

}  // namespace

void bind_gpu(nb::module_& module) {
  nb::class_<Staging>(module, "Staging", "Reads JPEGs for a GPU decoder; see csrc/gpu/staging.h.")
      .def(nb::init<bool>(), "avoids_subsampled"_a)
      .def("stage", stage, "parts"_a, "count"_a, "key"_a, "first_position"_a,
           "`count` rows of `STAGED`. The bytes that they point to last until the next call.");
  nb::exception<GpuError>(module, "GpuError", PyExc_RuntimeError);
  module.def("load_kernel", load_kernel, "device"_a, "image"_a, "name"_a);
  module.def("new_stream", new_stream, "device"_a);
  nb::class_<Shared<Gpu>>(module, "Gpu")
      .def("__init__", construct_gpu, "device"_a, "nvjpeg_path"_a, "allow_hardware"_a,
           "decodes_at_once"_a)
      .def_prop_ro("uses_hardware",
                   [](Shared<Gpu>& self) { return self.pointer->nvjpeg.uses_hardware(); });
  nb::class_<Shared<GpuJob>>(module, "GpuJob");
  nb::class_<Owner<GpuPool>>(module, "GpuPool", "Threads that feed the GPU; see csrc/gpu/pool.h.")
      .def("__init__", construct_pool, "gpu"_a, "lanes"_a, "cpu_threads"_a, "kernel"_a, "size"_a,
           "channels_last"_a, "gain"_a, "offset"_a)
      .def("submit", submit, "parts"_a, "memory"_a, "address"_a, "allocation_stream"_a, "count"_a,
           "for_gpu"_a, "key"_a, "first_position"_a,
           "Start a batch at `address` on the GPU, keeping `memory` alive.")
      .def("wait", wait, "job"_a, "seconds"_a,
           "As `Pool.wait`, plus why the CPU had to decode it all, and why there is no batch.")
      .def("close", &Owner<GpuPool>::close);
}

}  // namespace fastload

// Python's calls for decode="cuda", and the source of all kernels for NVRTC.
#include <nanobind/stl/map.h>

#include "bindings/owner.h"
#include "gpu/cuda_pool.h"

namespace fastload {
namespace {

// Made by cmake/kernels.cmake.
std::map<std::string, std::string> kernel_sources() {
  return {
#include "kernel_source.inc"
  };
}

Shared<Backend> on_gpu(int device, const nb::bytes& code) {
  return {without_gil([&] { return cuda_backend(device, code.data()); })};
}

Shared<CudaJob> submit(Owner<CudaPool>& self, const Shared<Backend>& backend, const PyParts& parts,
                       const nb::object& memory, uint64_t target, size_t count, size_t for_cpu,
                       Pair size, uint64_t workspace, size_t workspace_bytes, uintptr_t stream,
                       uint64_t key, uint64_t first_position) {
  // The kernels count in ints.
  if (workspace_bytes > INT32_MAX) throw std::invalid_argument("the workspace is too large");
  std::shared_ptr<CudaJob> job(
      new CudaJob{{to_batch(parts, count, key, first_position), {size.first, size.second}},
                  backend.pointer,
                  target,
                  workspace,
                  workspace_bytes,
                  stream,
                  count,
                  for_cpu});
  return self.submit(std::move(job), memory, parts);
}

auto wait(Owner<CudaPool>& self, const Shared<CudaJob>& job, double seconds) {
  return self.wait(job.pointer, seconds, job.pointer->error);
}

}  // namespace

void bind_cuda(nb::module_& module) {
  module.def("kernel_sources", kernel_sources, "The files that GPU code is made of, by path.");
  nb::class_<Shared<Backend>>(module, "Backend", "Runs the kernels; see csrc/gpu/backend.h.")
      .def_static("on_gpu", on_gpu, "device"_a, "code"_a)
      .def_static("on_host", [] { return Shared<Backend>{host_backend()}; });
  nb::class_<Shared<CudaJob>>(module, "CudaJob")
      .def_prop_ro(
          "jpegs", [](Shared<CudaJob>& self) { return self.pointer->jpegs; },
          "Once finished: how many the kernels were given to decode.");
  nb::class_<Owner<CudaPool>>(module, "CudaPool", "Feeds the kernels; see csrc/gpu/cuda_pool.h.")
      .def(nb::init<int>(), "threads"_a)
      .def("submit", submit, "backend"_a, "parts"_a, "memory"_a, "target"_a, "count"_a, "for_cpu"_a,
           "size"_a, "workspace"_a, "workspace_bytes"_a, "allocation_stream"_a, "key"_a,
           "first_position"_a,
           "Start a batch. `memory` holds the target and the workspace, and is kept alive.")
      .def("wait", wait, "job"_a, "seconds"_a, "As `Pool.wait`, plus why there is no batch.")
      .def("close", &Owner<CudaPool>::close);
}

}  // namespace fastload

// Python's `Pool` and `ReadAhead`: the threads that make batches on the CPU.
#include "bindings/owner.h"
#include "io/read_ahead.h"

namespace fastload {
namespace {

FASTLOAD_OBJECT(PyTarget, "NDArray[uint8]");

Shared<Job> submit(Owner<Pool>& self, const PyParts& parts, const PyTarget& memory, Pair pair,
                   uint64_t key, uint64_t first_position) {
  const auto target = nb::cast<Array<uint8_t>>(memory, false);
  const Size size{pair.first, pair.second};
  size_t sample_bytes = 1;
  for (const auto& [program, records, places] : parts) {
    sample_bytes = std::max(sample_bytes, program.pointer->sample_bytes(size));
  }
  Batch batch = to_batch(parts, target.size() / sample_bytes, key, first_position);
  return self.submit(std::shared_ptr<Job>(new Job{{std::move(batch), size}, target.data()}), memory,
                     parts);
}

auto wait(Owner<Pool>& self, const Shared<Job>& job, double seconds) {
  return self.wait(job.pointer, seconds);
}

void set_active(Owner<Pool>& self, int count) { self.running()->set_active(count); }

void request(Owner<ReadAhead>& self, const PyRecords& records, uint64_t first_position) {
  self.running()->request(to_records(records), first_position);
}

void reached(Owner<ReadAhead>& self, uint64_t position) { self.running()->reached(position); }

}  // namespace

void bind_pool(nb::module_& module) {
  nb::class_<Shared<Job>>(module, "Job");
  nb::class_<Owner<Pool>>(module, "Pool", "Threads that fill batches; see csrc/batch/pool.h.")
      .def(nb::init<int>(), "threads"_a)
      .def("submit", submit, "parts"_a, "target"_a, "size"_a, "key"_a, "first_position"_a)
      .def("wait", wait, "job"_a, "seconds"_a,
           "Unfilled places, nanoseconds to read, decode, transform and write, and bytes read.")
      .def("set_active", set_active, "count"_a)
      .def("close", &Owner<Pool>::close);
  nb::class_<Owner<ReadAhead>>(module, "ReadAhead", "Warms the cache; see csrc/io/read_ahead.h.")
      .def(nb::init<>())
      .def("request", request, "records"_a, "first_position"_a)
      .def("reached", reached, "position"_a)
      .def("close", &Owner<ReadAhead>::close);
}

}  // namespace fastload

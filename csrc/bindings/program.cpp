// Python's `Program`: building one from a recipe, and running it on one sample without a pool.
#include "bindings/common.h"
#include "pixels/planes.h"

namespace fastload {
namespace {

FASTLOAD_OBJECT(PyOps, "Iterable[Op]");
// A single record, a JPEG, or pixels as height x width x (1, 3 or 4).
FASTLOAD_OBJECT(PySample, "Records | bytes | NDArray[uint8]");
using PyProgram = Shared<const Program>;
using PyFormula = std::optional<std::tuple<double, std::vector<double>, std::vector<double>>>;

std::vector<OpSpec> to_specs(nb::handle ops) {
  std::vector<OpSpec> specs;
  for (const nb::handle op : ops) {
    OpSpec& spec = specs.emplace_back();
    spec.name = nb::cast<std::string>(op.attr("name"));
    spec.children = to_specs(op.attr("children"));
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
  }
  return specs;
}

void construct(PyProgram* self, const PyOps& ops, const nb::bytes& table, int channels,
               bool interleaved, const PyFormula& formula, bool keeps_fractions,
               int64_t max_pixels) {
  const auto [values, size] = to_bytes(table);
  Output output({values, values + size}, channels, interleaved);
  if (formula) std::apply([&](auto&... all) { output.offer_formula(all...); }, *formula);
  new (self) PyProgram{
      std::make_shared<Program>(to_specs(ops), std::move(output), keeps_fractions, max_pixels)};
}

// Opens the sample, runs the ops and then `finish(canvas)`, all without the GIL.
template <class Finish>
Size transform_one(const Program& program, nb::handle sample, Rng rng, Finish finish) {
  Pixels pixels;
  const bool is_jpeg = nb::isinstance<nb::bytes>(sample);
  const Bytes jpeg = is_jpeg ? to_bytes(nb::borrow<nb::bytes>(sample)) : Bytes{};
  const Records records = is_jpeg || nb::try_cast(sample, pixels) ? Records{} : to_records(sample);
  const WithoutGil released;
  Workspace& workspace = own_workspace();
  workspace.canvas.clock.start();
  if (is_jpeg) {
    workspace.canvas.open(jpeg);
  } else if (pixels.is_valid()) {
    workspace.canvas.open(to_packed(pixels));
  } else {
    Reader reader;
    workspace.open(reader, records, 0, program.max_pixels());
  }
  program.transform(workspace.canvas, rng);
  const Size size = workspace.canvas.size();
  finish(workspace.canvas);
  return size;
}

Pair measure(const PyProgram& self, const PySample& sample, uint64_t key, uint64_t position) {
  const Size size = transform_one(*self.pointer, sample, Rng(key, position), [](Canvas&) {});
  return {size.width, size.height};
}

auto run(const PyProgram& self, const PySample& sample, uint64_t key, uint64_t position) {
  const Program& program = *self.pointer;
  std::unique_ptr<uint8_t[]> data;
  const Size size = transform_one(program, sample, Rng(key, position), [&](Canvas& canvas) {
    data.reset(new uint8_t[program.sample_bytes(canvas.size())]);
    program.write(canvas, data.get());
  });
  return std::tuple(to_array(std::move(data), {program.sample_bytes(size)}), size.width,
                    size.height);
}

int64_t run_into(const PyProgram& self, const PySample& sample, uintptr_t address, size_t bytes) {
  const Program& program = *self.pointer;
  const int64_t& decoding = own_workspace().canvas.clock.nanoseconds[kDecode];
  const int64_t before = decoding;
  transform_one(program, sample, Rng(0, 0), [&](Canvas& canvas) {
    if (program.sample_bytes(canvas.size()) != bytes) {
      throw std::invalid_argument("the sample has another size than its memory");
    }
    program.write(canvas, reinterpret_cast<uint8_t*>(address));
  });
  return decoding - before;
}

void as_planes(uintptr_t target, uintptr_t source, size_t pixels, int element_bytes) {
  const auto copy = [&](auto element) {
    using Element = decltype(element);
    const WithoutGil released;
    copy_as_planes(reinterpret_cast<const Element*>(source), pixels,
                   reinterpret_cast<Element*>(target));
  };
  if (element_bytes == 1) return copy(uint8_t{});
  if (element_bytes == 2) return copy(uint16_t{});
  if (element_bytes == 4) return copy(uint32_t{});
  throw std::invalid_argument("elements must have 1, 2 or 4 bytes");
}

}  // namespace

void bind_program(nb::module_& module) {
  module.def("copy_as_planes", as_planes, "target"_a, "source"_a, "pixels"_a, "element_bytes"_a,
             "Copies an image of three channels between addresses, from channels last to first.");
  nb::class_<PyProgram>(module, "Program", "Ops and an output stage; see csrc/batch/program.h.")
      .def("__init__", construct, "ops"_a, "table"_a, "channels"_a, "interleaved"_a,
           "formula"_a.none(), "keeps_fractions"_a, "max_pixels"_a)
      .def("measure", measure, "sample"_a, "key"_a, "position"_a, "The size that `run` would give.")
      .def("run", run, "sample"_a, "key"_a, "position"_a, "The sample's bytes, width and height.")
      .def("run_into", run_into, "sample"_a, "address"_a, "size"_a,
           "Writes `size` bytes, for ops that draw nothing. Gives the nanoseconds of decoding.");
}

}  // namespace fastload

// Python's `Program`: building one from a recipe, and running it on one sample without a pool.
#include "bindings/common.h"

namespace fastload {
namespace {

FASTLOAD_OBJECT(PyOps, "Iterable[Op]");
// A single record, or pixels as height x width x (1 or 3).
FASTLOAD_OBJECT(PySample, "Records | NDArray[uint8]");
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
  const Records records = nb::try_cast(sample, pixels) ? Records{} : to_records(sample);
  const WithoutGil released;
  Workspace& workspace = own_workspace();
  if (pixels.is_valid()) {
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

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<PyProgram>(module, "Program", "Ops and an output stage; see csrc/batch/program.h.")
      .def("__init__", construct, "ops"_a, "table"_a, "channels"_a, "interleaved"_a,
           "formula"_a.none(), "keeps_fractions"_a, "max_pixels"_a)
      .def("measure", measure, "sample"_a, "key"_a, "position"_a, "The size that `run` would give.")
      .def("run", run, "sample"_a, "key"_a, "position"_a, "The sample's bytes, width and height.");
}

}  // namespace fastload

// The entry point of fastload._core, and the conversions that common.h declares.
#include <cstring>

#include "bindings/common.h"
#include "platform/simd.h"

namespace fastload {

Workspace& own_workspace() {
  thread_local Workspace workspace;
  return workspace;
}

Bytes to_bytes(const nb::bytes& data) {
  return {static_cast<const uint8_t*>(data.data()), data.size()};
}

PackedPixels to_packed(const Pixels& pixels) {
  if (pixels.size() == 0 || (pixels.shape(2) != 1 && pixels.shape(2) != 3)) {
    throw std::invalid_argument("pixels must be height x width x 1 or 3, and not empty");
  }
  return {pixels.data(),
          {static_cast<int>(pixels.shape(1)), static_cast<int>(pixels.shape(0))},
          static_cast<int>(pixels.shape(2))};
}

Records to_records(nb::handle records) {
  Records result;
  for (const nb::handle file : records.attr("files")) {
    const auto path = nb::cast<nb::bytes>(file);
    result.files.emplace_back(path.c_str(), path.size());
  }
  const auto rows = nb::cast<Array<const uint8_t>>(records.attr("rows").attr("view")("u1"));
  result.rows.resize(rows.size() / sizeof(Record));
  if (result.rows.empty()) throw std::invalid_argument("there are no records");
  std::memcpy(result.rows.data(), rows.data(), result.rows.size() * sizeof(Record));
  return result;
}

Batch to_batch(const PyParts& parts, size_t count, uint64_t key, uint64_t first_position) {
  Batch batch{{}, key, first_position};
  const auto fits = [&](int64_t place) { return static_cast<size_t>(place) < count; };
  for (const auto& [program, records, places] : parts) {
    const int64_t *first = places.data(), *end = first + places.size();
    batch.parts.push_back({to_records(records), program.pointer, {first, end}});
    if (places.size() != batch.parts.back().rows.size() || !std::all_of(first, end, fits)) {
      throw std::invalid_argument("each record needs a place inside the batch");
    }
  }
  return batch;
}

NewArray to_array(std::unique_ptr<uint8_t[]> data, std::initializer_list<size_t> shape) {
  const nb::capsule owner(data.get(), [](void* p) noexcept { delete[] static_cast<uint8_t*>(p); });
  return NewArray(data.release(), shape, owner);
}

NB_MODULE(_core, module) {
  // A script may well end in the middle of an epoch; that is no leak to warn about.
  nb::set_leak_warnings(false);
  nb::exception<Refusal>(module, "Refusal", PyExc_ValueError);
  module.def("simd_level", [] { return use_avx2() ? "avx2" : "portable"; });
  module.def("allow_simd", allow_simd, "allowed"_a);
  bind_codecs(module);
  bind_program(module);
  bind_pool(module);
  bind_gpu(module);
}

}  // namespace fastload

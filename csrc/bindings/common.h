// What the bindings share: argument types and their conversions, and releasing the GIL.
// scripts/generate_stub.py makes fastload/_core.pyi of the names, types and docstrings given here.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "batch/pool.h"

namespace fastload {

namespace nb = nanobind;
using namespace nb::literals;

template <class T, size_t kDimensions = 1>
using Array = nb::ndarray<T, nb::ndim<kDimensions>, nb::c_contig, nb::device::cpu>;
using Pixels = Array<const uint8_t, 3>;
using NewArray = nb::ndarray<nb::numpy, uint8_t>;
using Pair = std::pair<int, int>;

// Declares an argument that takes any Python object, and that the stub shows as `Type`.
inline bool is_any_object(PyObject*) { return true; }
#define FASTLOAD_OBJECT(Class, Type)                      \
  struct Class : nb::object {                             \
    NB_OBJECT_DEFAULT(Class, object, Type, is_any_object) \
  }
FASTLOAD_OBJECT(PyRecords, "Records");

// The Python object for something that threads share, and that may therefore outlive the object.
template <class T>
struct Shared {
  std::shared_ptr<T> pointer;
};

using PyParts = std::vector<std::tuple<Shared<const Program>, PyRecords, Array<const int64_t>>>;

// Releases the GIL. Python ends a daemon thread that asks for it back during shutdown by unwinding
// its stack, which would abort the process from a destructor, so such a thread sleeps instead.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

template <class Work>
auto without_gil(Work work) {
  const WithoutGil released;
  return work();
}

// For the calls that work on Python's own thread.
inline Workspace& own_workspace() {
  thread_local Workspace workspace;
  return workspace;
}

inline Bytes to_bytes(const nb::bytes& data) {
  return {static_cast<const uint8_t*>(data.data()), data.size()};
}

inline PackedPixels to_packed(const Pixels& pixels) {
  if (pixels.size() == 0 || pixels.shape(2) == 2 || pixels.shape(2) > 4) {
    throw std::invalid_argument("pixels must be height x width x 1, 3 or 4, and not empty");
  }
  return {pixels.data(),
          {static_cast<int>(pixels.shape(1)), static_cast<int>(pixels.shape(0))},
          static_cast<int>(pixels.shape(2))};
}

inline Records to_records(nb::handle records) {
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

// Throws unless every record has a place below `count`.
inline Batch to_batch(const PyParts& parts, size_t count, uint64_t key, uint64_t first_position) {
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

inline NewArray to_array(std::unique_ptr<uint8_t[]> data, std::initializer_list<size_t> shape) {
  const nb::capsule owner(data.get(), [](void* p) noexcept { delete[] static_cast<uint8_t*>(p); });
  return NewArray(data.release(), shape, owner);
}

void bind_codecs(nb::module_& module);
void bind_program(nb::module_& module);
void bind_pool(nb::module_& module);
void bind_gpu(nb::module_& module);
void bind_cuda(nb::module_& module);

}  // namespace fastload

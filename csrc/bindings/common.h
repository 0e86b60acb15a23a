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
#include <unistd.h>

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
      while (true) pause();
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
Workspace& own_workspace();

Bytes to_bytes(const nb::bytes& data);
PackedPixels to_packed(const Pixels& pixels);
Records to_records(nb::handle records);
// Throws unless every record has a place below `count`.
Batch to_batch(const PyParts& parts, size_t count, uint64_t key, uint64_t first_position);
NewArray to_array(std::unique_ptr<uint8_t[]> data, std::initializer_list<size_t> shape);

void bind_codecs(nb::module_& module);
void bind_program(nb::module_& module);
void bind_pool(nb::module_& module);
void bind_gpu(nb::module_& module);

}  // namespace fastload

// The entry point of fastload._core.
#include "bindings/common.h"
#include "platform/simd.h"

namespace fastload {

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
  bind_cuda(module);
}

}  // namespace fastload

// The entry point of fastload._core.
#include "bindings/common.h"
#include "jpeg/library.h"
#include "platform/simd.h"

namespace fastload {

NB_MODULE(_core, module) {
  require_libjpeg();
  // A script may well end in the middle of an epoch; that is no leak to warn about.
  nb::set_leak_warnings(false);
  nb::exception<Refusal>(module, "Refusal", PyExc_ValueError);
  module.def("simd_level", [] { return use_avx2() ? "avx2" : "portable"; });
  module.def("why_no_simd", why_no_avx2, "Why the AVX2 kernels are off; empty if they are on.");
  module.def("allow_simd", allow_simd, "allowed"_a);
  bind_codecs(module);
  bind_program(module);
  bind_pool(module);
  bind_gpu(module);
  bind_cuda(module);
}

}  // namespace fastload

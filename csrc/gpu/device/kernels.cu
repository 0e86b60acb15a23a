// The kernels of decode="cuda". NVRTC compiles this file and the headers that it includes.
#define FASTLOAD_ONE_LANE
#include "gpu/device/edits.h"
#include "gpu/device/entropy.h"
#include "gpu/device/output.h"

namespace fastload::device {

// `step_of_tile` holds, for each tile of the launch, its step's place among `steps`.
#define FASTLOAD_KERNEL(function)                                     \
  extern "C" __global__ void __launch_bounds__(kThreads)              \
      function##_kernel(const Step* steps, const int* step_of_tile) { \
    const Step step = steps[step_of_tile[blockIdx.x]];                \
    function(step, blockIdx.x - step.first_tile);                     \
  }

FASTLOAD_EACH_KERNEL(FASTLOAD_KERNEL)

}  // namespace fastload::device

# GPU kernels are compiled at run time, so their files go into the extension as strings: those of
# gpu/device/, and the headers that they share with the CPU.
file(GLOB kernel_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/csrc" csrc/gpu/device/*)
list(APPEND kernel_files
  base/bits.h base/rect.h base/rng.h jpeg/block.h
  pixels/colour_formulas.h pixels/edit.h pixels/elements.h pixels/hue_formulas.h pixels/lanes.h
  pixels/patch.h pixels/warp_formulas.h)
set(kernel_sources "")
foreach(name ${kernel_files})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS csrc/${name})
  file(READ csrc/${name} text)
  string(APPEND kernel_sources "{\"${name}\", R\"cuda(${text})cuda\"},\n")
endforeach()
file(CONFIGURE OUTPUT kernel_source.inc CONTENT "@kernel_sources@" @ONLY)

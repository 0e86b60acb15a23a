# Refuses a compiler that cannot build the core, and gives all others the same options.
if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR
    "Microsoft's cl cannot build fastload, whose kernels use the vector types of Clang and GCC. "
    "In the Visual Studio Installer, add \"C++ Clang tools for Windows\". Then build with clang-cl:\n"
    "  pip install . --config-settings cmake.args=-TClangCL\n"
    "With the Ninja generator, set CC and CXX to clang-cl instead.\n")
endif()

# add_core_options(OPTION...) takes options as GCC spells them.
function(add_core_options)
  if(MSVC)  # clang-cl, which reads -Wall as every warning that it has, and ignores -f options.
    list(TRANSFORM ARGN PREPEND /clang:)
  endif()
  target_compile_options(_core PRIVATE ${ARGN})
endfunction()

# So that each of these kernels is inlined whole into its AVX2 form; see csrc/pixels/vectors.h.
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  file(GLOB pixel_sources CONFIGURE_DEPENDS csrc/pixels/*.cpp)
  list(FILTER pixel_sources EXCLUDE REGEX "_avx2\\.cpp$")
  set_property(SOURCE ${pixel_sources} APPEND PROPERTY COMPILE_OPTIONS -mllvm -inline-threshold=10000)
endif()

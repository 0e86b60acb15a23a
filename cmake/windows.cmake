# What the core needs on Windows, from clang-cl or from MinGW.
target_compile_definitions(_core PRIVATE NOMINMAX _USE_MATH_DEFINES _CRT_SECURE_NO_WARNINGS)
if(MSVC)
  # Else a std::mutex crashes if the process has loaded an older msvcp140.dll than we built for.
  target_compile_definitions(_core PRIVATE _DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
else()
  # Users have none of MinGW's runtime libraries.
  target_link_options(_core PRIVATE -static)
  # Most of the time of a quick build goes into parsing these.
  target_precompile_headers(_core PRIVATE <algorithm> <array> <atomic> <chrono> <cmath>
    <condition_variable> <deque> <functional> <map> <memory> <mutex> <optional> <stdexcept> <string>
    <thread> <unordered_map> <vector> <immintrin.h>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC spills AVX registers to a stack that it has not aligned for them (its bug 54412).
    add_core_options(-Wa,-muse-unaligned-vector-move)
  else()
    # Unless Clang inlines type_info's operator==, its copy clashes with that in libstdc++.
    target_link_options(_core PRIVATE -Wl,--allow-multiple-definition)
  endif()
endif()

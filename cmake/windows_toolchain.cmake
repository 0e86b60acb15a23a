# Cross-compiles for 64-bit Windows on Debian or Ubuntu; scripts/build-windows.sh uses it.
# Clang is the compiler, as with clang-cl. MinGW gives the headers and the C++ library.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)

set(triple x86_64-w64-mingw32)
set(CMAKE_C_COMPILER /usr/bin/clang-16)
set(CMAKE_CXX_COMPILER /usr/bin/clang++-16)
set(CMAKE_C_COMPILER_TARGET ${triple})
set(CMAKE_CXX_COMPILER_TARGET ${triple})
set(CMAKE_RC_COMPILER ${triple}-windres)

# Debian has two builds of the C++ library, and only this one has std::thread.
file(GLOB gcc_folder /usr/lib/gcc/${triple}/*-posix)
set(includes ${gcc_folder}/include/c++ ${gcc_folder}/include/c++/${triple})
list(JOIN includes " -isystem " includes)
set(CMAKE_CXX_FLAGS_INIT "-isystem ${includes}")
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld-16 -L${gcc_folder} -pthread")
endforeach()

# WINDOWS_PYTHON is a conda environment for Windows, with Python and the image libraries.
set(CMAKE_FIND_ROOT_PATH $ENV{WINDOWS_PYTHON}/Library $ENV{WINDOWS_PYTHON})
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)

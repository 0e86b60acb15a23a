cmake_minimum_required(VERSION 3.18...3.31)
project(fastload LANGUAGES CXX C)

option(FASTLOAD_WERROR "Treat compiler warnings as errors" OFF)
option(FASTLOAD_LINK_BY_PATH "On Linux, load the image libraries by path and not by name" ON)
if(DEFINED FASTLOAD_JPEG_BY_PATH)  # Its other name, which build scripts may use.
  set(FASTLOAD_LINK_BY_PATH ${FASTLOAD_JPEG_BY_PATH})
endif()
option(FASTLOAD_PORTABLE "Leave out the x86 kernels, as on any other CPU" OFF)
set(FASTLOAD_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

include(cmake/compilers.cmake)

find_package(JPEG)
if(JPEG_FOUND)
  include(CheckSymbolExists)
  set(CMAKE_REQUIRED_INCLUDES ${JPEG_INCLUDE_DIRS})
  set(CMAKE_REQUIRED_LIBRARIES ${JPEG_LIBRARIES})
  # Only libjpeg-turbo has this function; IJG's libjpeg has the same header name.
  check_symbol_exists(jpeg_crop_scanline "stdio.h;jpeglib.h" FASTLOAD_JPEG_IS_TURBO)
endif()
if(NOT JPEG_FOUND OR NOT FASTLOAD_JPEG_IS_TURBO)
  unset(FASTLOAD_JPEG_IS_TURBO CACHE)
  message(FATAL_ERROR
    "fastload needs libjpeg-turbo's headers. Install them, then build again:\n"
    "  Debian, Ubuntu:  sudo apt-get install libjpeg-dev\n"
    "  Fedora, RHEL:    sudo dnf install libjpeg-turbo-devel\n"
    "  macOS:           brew install jpeg-turbo\n"
    "  Windows:         vcpkg install libjpeg-turbo:x64-windows-static-md\n"
    "  conda:           conda install -c conda-forge libjpeg-turbo\n")
endif()

find_package(Threads REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cpp)
# NOMINSIZE: nanobind's default of -Os would halve the speed of the pixel loops.
# STABLE_ABI takes effect only in a wheel that asks for it, with wheel.py-api.
nanobind_add_module(_core NB_STATIC STABLE_ABI NOMINSIZE NOSTRIP ${sources})
# SYSTEM keeps our warnings out of its headers, which nanobind 2.4 has no option for.
target_include_directories(_core SYSTEM PRIVATE "${NB_DIR}/include")
target_include_directories(_core PRIVATE csrc "${CMAKE_CURRENT_BINARY_DIR}")

include(cmake/kernels.cmake)

include(cmake/link_by_path.cmake)
include(cmake/jpeg.cmake)
include(cmake/formats.cmake)
if(WIN32)
  include(cmake/windows.cmake)
endif()

target_link_libraries(_core PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# No contraction into FMA, so that every CPU and compiler rounds alike.
add_core_options(-Wall -Wextra -Wshadow -ffp-contract=off)
# The vectors of csrc/pixels/vectors.h never pass between code built for different CPUs.
add_core_options(-Wno-psabi)
if(FASTLOAD_WERROR)
  add_core_options(-Werror)
endif()
if(FASTLOAD_PORTABLE)
  target_compile_definitions(_core PRIVATE FASTLOAD_PORTABLE)
endif()
if(FASTLOAD_SANITIZE)
  target_compile_options(_core PRIVATE -O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS
    -fsanitize=${FASTLOAD_SANITIZE} -fno-sanitize-recover=all)
  target_link_options(_core PRIVATE -fsanitize=${FASTLOAD_SANITIZE})
endif()

install(TARGETS _core LIBRARY DESTINATION fastload)

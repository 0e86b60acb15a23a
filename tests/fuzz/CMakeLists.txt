# Built and run by scripts/fuzz-jpeg.sh.
cmake_minimum_required(VERSION 3.18...3.31)
project(fastload_fuzz LANGUAGES CXX C)
find_package(JPEG REQUIRED)

set(core "${CMAKE_CURRENT_SOURCE_DIR}/../../csrc")
file(GLOB sources CONFIGURE_DEPENDS "${core}/jpeg/*.cpp")
# These only wrap libjpeg-turbo, and scripts/sanitize.sh covers them.
list(FILTER sources EXCLUDE REGEX "(decoder|huffman)\\.cpp$")
add_executable(fuzz_jpeg jpeg.cpp ${sources})
# As one file, the standard headers are compiled only once.
set_target_properties(fuzz_jpeg PROPERTIES CXX_STANDARD 17 UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz_jpeg PRIVATE -Og -g1 -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_link_options(fuzz_jpeg PRIVATE ${sanitizers})
target_include_directories(fuzz_jpeg PRIVATE "${core}")
target_link_libraries(fuzz_jpeg PRIVATE JPEG::JPEG)

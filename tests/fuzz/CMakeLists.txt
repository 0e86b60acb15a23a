# Built and run by scripts/fuzz.sh, which sets FORMAT.
cmake_minimum_required(VERSION 3.18...3.31)
project(fastload_fuzz LANGUAGES CXX C)

set(core "${CMAKE_CURRENT_SOURCE_DIR}/../../csrc")
if(FORMAT STREQUAL "jpeg")
  find_package(JPEG REQUIRED)
  set(libraries JPEG::JPEG)
  file(GLOB sources CONFIGURE_DEPENDS "${core}/jpeg/*.cpp")
  # These only wrap libjpeg-turbo, and scripts/sanitize.sh covers them.
  list(FILTER sources EXCLUDE REGEX "(decoder|huffman)\\.cpp$")
else()
  find_package(PNG REQUIRED)
  set(libraries PNG::PNG deflate)
  file(GLOB sources CONFIGURE_DEPENDS "${core}/codecs/png*.cpp" "${core}/codecs/inflater.cpp")
  add_compile_definitions(FASTLOAD_PNG)
endif()
add_executable(fuzz ${FORMAT}.cpp ${sources})
# As one file, the standard headers are compiled only once.
set_target_properties(fuzz PROPERTIES CXX_STANDARD 17 UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz PRIVATE -Og -g1 -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_link_options(fuzz PRIVATE ${sanitizers})
target_include_directories(fuzz PRIVATE "${core}")
target_link_libraries(fuzz PRIVATE ${libraries})

# Gives _core the libjpeg that was found, and no other.
#
# Linking is not enough on Linux. A libjpeg that was loaded globally (LD_PRELOAD, RTLD_GLOBAL) gets
# the calls, even those that ours makes to itself. So csrc/jpeg/library.cpp opens the file with
# RTLD_DEEPBIND, which musl lacks and the sanitizers refuse.
target_include_directories(_core SYSTEM PRIVATE ${JPEG_INCLUDE_DIRS})
set(CMAKE_REQUIRED_DEFINITIONS -D_GNU_SOURCE)
check_symbol_exists(RTLD_DEEPBIND dlfcn.h FASTLOAD_HAS_DEEPBIND)
get_filename_component(jpeg_file "${JPEG_LIBRARIES}" REALPATH)
# Without the minor version, which an upgrade changes.
string(REGEX MATCH "^.*\\.so\\.[0-9]+" jpeg_file "${jpeg_file}")
if(FASTLOAD_LINK_BY_PATH AND FASTLOAD_HAS_DEEPBIND AND NOT FASTLOAD_SANITIZE AND EXISTS "${jpeg_file}")
  set_source_files_properties(csrc/jpeg/library.cpp PROPERTIES
    COMPILE_DEFINITIONS "FASTLOAD_JPEG_FILE=\"${jpeg_file}\"")
else()
  link_by_path(jpeg "${JPEG_LIBRARIES}")
endif()

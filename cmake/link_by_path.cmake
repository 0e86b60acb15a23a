# link_by_path(NAME FILE) links _core against the library in FILE.
#
# torchvision bundles a libjpeg.so.8 and a libwebp.so.7 of its own. Once one is loaded it answers to
# the name, and we would run on a library that we were not built for. The linker records a
# library's SONAME, so we link an empty one whose SONAME is the real one's path.
function(link_by_path name file)
  get_filename_component(real_file "${file}" REALPATH)
  string(REGEX MATCH "^.*\\.so\\.[0-9]+" path "${real_file}")
  if(FASTLOAD_LINK_BY_PATH AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND EXISTS "${path}")
    set(stub ${name}_by_path)
    file(CONFIGURE OUTPUT ${stub}.c CONTENT "typedef int nothing;\n")
    add_library(${stub} SHARED "${CMAKE_CURRENT_BINARY_DIR}/${stub}.c")
    set_target_properties(${stub} PROPERTIES NO_SONAME ON)
    target_link_options(${stub} PRIVATE "LINKER:-soname,${path}")
    add_dependencies(_core ${stub})
    # One argument, since CMake would drop a repeated --push-state.
    target_link_options(_core PRIVATE
      "-Wl,--push-state,--no-as-needed,$<TARGET_FILE:${stub}>,--pop-state")
  else()
    target_link_libraries(_core PRIVATE "${file}")
  endif()
endfunction()

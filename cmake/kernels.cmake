# The GPU kernel is compiled at run time, so its source goes into the extension as one string.
set(kernel "")
foreach(name base/rect.h gpu/device/structs.h gpu/device/finish.cu)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS csrc/${name})
  file(READ csrc/${name} text)
  string(REGEX REPLACE "#(include|pragma once)[^\n]*" "" text "${text}")
  string(APPEND kernel "#line 1 \"${name}\"\n${text}")
endforeach()
file(CONFIGURE OUTPUT kernel_source.inc CONTENT "R\"cuda(@kernel@)cuda\"\n" @ONLY)

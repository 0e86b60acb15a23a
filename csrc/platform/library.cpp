#include "platform/library.h"

#ifdef _WIN32
#include "platform/win32.h"
#else
#include <dlfcn.h>
#endif

namespace fastload {

#ifdef _WIN32

// It looks in the system's folders, and beside a library for those that it needs. It never looks
// in the current folder.
void* open_library(const std::string& path, Binding) {
  const bool is_a_name = path.find_first_of("/\\") == std::string::npos;
  const DWORD beside = is_a_name ? 0 : LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
  return LoadLibraryExW(system_path(path).c_str(), nullptr,
                        LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | beside);
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

std::string library_error() {
  const DWORD code = GetLastError();
  if (code == ERROR_MOD_NOT_FOUND) return "a library, or one that it needs, was not found";
  return "a library cannot be loaded (Windows error " + std::to_string(code) + ")";
}

#else

void* open_library(const std::string& path, [[maybe_unused]] Binding binding) {
  int flags = RTLD_NOW | RTLD_LOCAL;
#ifdef RTLD_DEEPBIND
  if (binding == Binding::kOwnSymbolsFirst) flags |= RTLD_DEEPBIND;
#endif
  return dlopen(path.c_str(), flags);
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

std::string library_error() {
  const char* text = dlerror();
  return text ? text : "unknown error";
}

#endif

}  // namespace fastload

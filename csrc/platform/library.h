// Loads shared libraries at run time. None is ever unloaded.
#pragma once

#include <string>

namespace fastload {

#ifdef _WIN32
constexpr const char* kCudaDriver = "nvcuda.dll";
#else
constexpr const char* kCudaDriver = "libcuda.so.1";
#endif

// Whether a library's calls to its own functions may go to another that was loaded globally.
// Only glibc offers the choice.
enum class Binding { kUsual, kOwnSymbolsFirst };

// These give null if they fail, and `library_error` then says why, on the same thread.
void* open_library(const std::string& path, Binding binding = Binding::kUsual);
void* find_symbol(void* library, const char* name);
std::string library_error();

}  // namespace fastload

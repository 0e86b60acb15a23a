// Windows's API and its form of paths. Only this folder's .cpp files include it, so that its many
// macros reach no other code.
#pragma once

#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <string>

namespace fastload {

// UTF-16 from the UTF-8 of `os.fsencode`. Windows's own converter would spoil the unpaired
// surrogates that a file's name may hold. Empty if the text is malformed or holds a zero.
inline std::wstring widen(const std::string& text) {
  std::wstring wide;
  for (size_t at = 0; at < text.size();) {
    const auto first = static_cast<unsigned char>(text[at++]);
    if (first == 0 || (first & 0xC0) == 0x80 || first > 0xF4) return {};
    int more = (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0);
    unsigned code = more ? first & (0x3F >> more) : first;
    for (; more > 0; --more, ++at) {
      if (at == text.size() || (text[at] & 0xC0) != 0x80) return {};
      code = code << 6 | (text[at] & 0x3F);
    }
    if (code >= 0x10000) {
      wide += static_cast<wchar_t>(0xD800 + ((code - 0x10000) >> 10));
      code = 0xDC00 + (code & 0x3FF);
    }
    wide += static_cast<wchar_t>(code);
  }
  return wide;
}

// A path of 260 characters or more opens only if it is absolute and begins with \\?\.
inline std::wstring system_path(const std::string& text) {
  const std::wstring path = widen(text);
  if (path.empty() || path.rfind(LR"(\\?\)", 0) == 0) return path;
  std::wstring whole(GetFullPathNameW(path.c_str(), 0, nullptr, nullptr), L'\0');
  const size_t length =
      GetFullPathNameW(path.c_str(), static_cast<DWORD>(whole.size()), whole.data(), nullptr);
  if (length < MAX_PATH || length >= whole.size()) return path;
  whole.resize(length);
  return whole.rfind(LR"(\\)", 0) == 0 ? LR"(\\?\UNC\)" + whole.substr(2) : LR"(\\?\)" + whole;
}

}  // namespace fastload

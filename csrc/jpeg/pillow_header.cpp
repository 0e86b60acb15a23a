#include "jpeg/pillow_header.h"

#include <string_view>

namespace fastload {
namespace {

using namespace std::string_view_literals;

bool has_at(std::string_view text, size_t at, std::string_view part) {
  return at <= text.size() && text.substr(at, part.size()) == part;
}

size_t big_endian(std::string_view bytes) {
  size_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

// A resource is "8BIM", a code of two bytes, a name and data, each padded to an even length.
// Pillow forgives one that is cut short anywhere but just before its name.
bool ends_before_resource_name(std::string_view body, size_t at) {
  while (has_at(body, at, "8BIM")) {
    at += 6;
    if (at >= body.size()) return at == body.size();
    at += 1 + static_cast<uint8_t>(body[at]);
    at += at % 2;
    if (at + 4 > body.size()) break;
    at += 4 + big_endian(body.substr(at, 4));
    at += at % 2;
  }
  return false;
}

bool is_cut_short(int marker, std::string_view body) {
  constexpr auto kPhotoshop = "Photoshop 3.0\0"sv;
  switch (marker) {
    case 0xe0:
      return has_at(body, 0, "JFIF") && body.size() < 7;
    case 0xe2:
      return has_at(body, 0, "ICC_PROFILE\0"sv) && body.size() < 14;
    case 0xed:
      return has_at(body, 0, kPhotoshop) && ends_before_resource_name(body, kPhotoshop.size());
    case 0xee:
      return has_at(body, 0, "Adobe") && body.size() < 7;
    default:
      return false;
  }
}

}  // namespace

bool pillow_rejects_header(Bytes file) {
  const std::string_view text(reinterpret_cast<const char*>(file.data), file.size);
  if (!has_at(text, 0, "\xff\xd8")) return false;
  if (!has_at(text, 2, "\xff")) return true;
  for (size_t at = 2; (at = text.find('\xff', at)) != text.npos && at + 4 <= text.size();) {
    const int marker = file.data[++at];
    if (marker == 0xda) break;  // The scan starts.
    // Padding and restart markers have no segment after them.
    if (marker == 0 || marker == 0xff || (marker & ~7) == 0xd0) continue;
    if (marker < 0xc0) return true;
    const size_t length = big_endian(text.substr(++at, 2));  // Counts its own two bytes.
    if (length > 2 && is_cut_short(marker, text.substr(at + 2, length - 2))) return true;
    at += length;
  }
  return false;
}

}  // namespace fastload

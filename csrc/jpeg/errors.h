// Turns libjpeg's errors and warnings into exceptions.
#pragma once

#include <csetjmp>
#include <cstdio>

#include <jpeglib.h>

#include <jerror.h>

#include "base/image.h"

namespace fastload {

class JpegErrors {
 public:
  JpegErrors() {
    jpeg_std_error(&manager_);
    manager_.error_exit = fail;
    manager_.emit_message = warn;
  }

  jpeg_error_mgr* manager() { return &manager_; }

  // On damaged data, libjpeg only warns and makes up pixels. Which warnings may pass
  // depends on the caller; the rest are errors.
  void tolerate(bool (*is_harmless)(const jpeg_error_mgr&)) { is_harmless_ = is_harmless; }

  // An error leaves `calls` by longjmp, so it must hold nothing that has a destructor.
  template <class Calls>
  void guard(Calls calls) {
    if (setjmp(escape_)) throw Refusal(message_);
    calls();
  }

 private:
  [[noreturn]] static void fail(j_common_ptr info) {
    auto* self = reinterpret_cast<JpegErrors*>(info->err);
    info->err->format_message(info, self->message_);
    std::longjmp(self->escape_, 1);
  }

  static void warn(j_common_ptr info, int level) {
    const auto* self = reinterpret_cast<JpegErrors*>(info->err);
    const bool is_warning = level < 0;
    if (is_warning && !(self->is_harmless_ && self->is_harmless_(*info->err))) fail(info);
  }

  jpeg_error_mgr manager_;  // First, so that libjpeg's pointer to it also points to us.
  bool (*is_harmless_)(const jpeg_error_mgr&) = nullptr;
  std::jmp_buf escape_;
  char message_[JMSG_LENGTH_MAX];
};

}  // namespace fastload

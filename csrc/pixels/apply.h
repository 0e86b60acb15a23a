// Carries out edits on the CPU.
#pragma once

#include "base/image.h"
#include "pixels/edit.h"

namespace fastload {

// Throws Refusal unless the edit suits an image of this size.
void check_edit(const Edit& edit, Size image);

// The edit must have been checked. `target` is `source` if it works in place, and otherwise fills a
// Buffer of its own.
void apply_edit(const Edit& edit, View source, View target, Buffer& scratch);

}  // namespace fastload

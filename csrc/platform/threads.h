#pragma once

namespace fastload {

// Names the calling thread, and asks that the training loop's threads never queue behind it.
void become_background_thread();

}  // namespace fastload

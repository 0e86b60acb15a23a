"""Deferred pixels: a dataset's calls to Pillow and torchvision are recorded, and run by the core.

The dataset's own Python runs as written and makes every random draw. Only the work on pixels waits,
until they are needed. By then the core knows all of it, so it decodes just the crop and fuses the
steps. Whatever is not understood gets real pixels, and goes on in the real library.
docs/internals/deferred-pixels.md explains how the parts fit.
"""

from fastload._lazy.deferral import Deferral

__all__ = ["Deferral"]

"""Keeps the modes around one `next()` out of the work that it does for later batches."""

from contextlib import ExitStack

import torch


def default_modes() -> ExitStack:
    """Autograd on, and `inference_mode` and autocast off, as on a new thread."""
    modes = ExitStack()
    if torch.is_inference_mode_enabled() or not torch.is_grad_enabled():
        modes.enter_context(torch.inference_mode(False))  # This turns autograd on too.
    for device in ("cpu", "cuda"):
        if torch.is_autocast_enabled(device):
            modes.enter_context(torch.autocast(device, enabled=False))
    return modes

"""Whether `pin_memory=True` can be honoured."""

import warnings

import torch


def can_pin() -> bool:
    """Check for an accelerator that copies from pinned memory, and warn as DataLoader does."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is not None and accelerator.type != "mps":
        return True
    warnings.warn(
        "'pin_memory' argument is set as true but no accelerator is found that uses pinned "
        "memory, so batches stay unpinned.",
        stacklevel=3,
    )
    return False

"""What consumes a batch in the GPU benchmarks: a model's training step, or nothing."""

from collections.abc import Callable

import torch
from torchvision import models

Step = Callable[[torch.Tensor, torch.Tensor], None]


def training_step(name: str, device: str) -> Step:
    """One step of SGD on torchvision's model `name`: channels-last, and in bfloat16 on a GPU."""
    torch.backends.cudnn.benchmark = True
    with torch.device(device):
        model = models.get_model(name).to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        with torch.autocast(device, torch.bfloat16, enabled=images.is_cuda):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return step


def discard(images: torch.Tensor, labels: torch.Tensor) -> None:
    """Does nothing, so that loading is timed alone."""

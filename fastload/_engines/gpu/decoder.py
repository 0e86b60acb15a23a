"""What the gpu engine asks of a decoder. A decoder's module has `open_decoder(request, output)`."""

from typing import Protocol

import torch

from fastload._engines.base.batch import Batch
from fastload._engines.base.contract import Request
from fastload._engines.base.prefetch import Decoded


class Output:
    """The form of a finished image: level * gain + offset, as `dtype`, `size` wide and high."""

    def __init__(self, request: Request) -> None:
        recipe = request.pipeline.recipes[0]  # `check_pipeline` saw to it that all agree.
        assert recipe.size is not None
        self._placement = request.placement
        self.size = recipe.size
        self.dtype = request.placement.dtype_for(recipe.dtype)
        unchanged = torch.tensor([[1.0] * 3, [0.0] * 3], device="cpu")[..., None, None]
        self.gain, self.offset = recipe.formula.gain_and_offset() if recipe.formula else unchanged

    def allocate(self, count: int) -> torch.Tensor:
        """Room for a batch, from the current stream's memory."""
        return torch.empty(
            (count, 3, *self.size[::-1]),
            dtype=self.dtype,
            device=self._placement.device,
            memory_format=self._placement.image_format,
        )


class Decoding(Protocol):
    """One batch under way. Its attributes are ready once `wait` has given a result."""

    # Complete on the GPU, but for the refused places.
    images: torch.Tensor
    # Why the CPU had to decode the whole batch, if it had to.
    failure: str

    def wait(self, seconds: float) -> Decoded | BaseException | None: ...


class Decoder(Protocol):
    batches_in_flight: int

    def start(self, batch: Batch) -> Decoding: ...

    def close(self) -> None: ...

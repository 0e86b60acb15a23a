"""The values that RandomErasing paints on a float tensor, which no 8-bit level may stand for.

The core paints them last, so the conversions that follow the erasing are applied to them here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from fastload._errors import Unsupported
from fastload._recipe.op import Argument, Op

DTYPES = {
    name: getattr(torch, name) for name in ("uint8", "float16", "bfloat16", "float32", "float64")
}


@dataclass(frozen=True)
class ErasedValue:
    """A channels x 1 x 2 image: the value, and the value plus its noise's standard deviation."""

    image: torch.Tensor

    @classmethod
    def of(cls, values: torch.Tensor, spread: float | torch.Tensor) -> "ErasedValue":
        return cls(torch.stack([values, values + spread], dim=-1)[:, None])

    def arguments(self) -> dict[str, Argument]:
        dtype = str(self.image.dtype).removeprefix("torch.")
        if dtype not in DTYPES:
            raise Unsupported(f"would erase in {self.image.dtype}")
        value, above = self.image[:, 0].double().unbind(dim=-1)
        spread = (above - value).nan_to_num(0)
        return {"dtype": dtype, "value": tuple(value.tolist()), "spread": tuple(spread.tolist())}


def convert_erased_values(
    ops: tuple[Op, ...], convert: Callable[[torch.Tensor], torch.Tensor]
) -> tuple[Op, ...]:
    """Apply `convert` to each erased value. If it gives floats it must be linear: a * x + b."""
    return tuple(_convert(op, convert) for op in ops)


def _convert(op: Op, convert: Callable[[torch.Tensor], torch.Tensor]) -> Op:
    if op.name != "erase_values":
        return replace(op, children=convert_erased_values(op.children, convert))
    dtype = DTYPES[str(op.arguments["dtype"])]
    value, spread = (
        torch.tensor(op.arguments[name], dtype=dtype, device="cpu") for name in ("value", "spread")
    )
    image = convert(ErasedValue.of(value, spread).image)
    if spread.any() and not image.is_floating_point():
        raise Unsupported(f"converts the noise of RandomErasing to {image.dtype}")
    return replace(op, arguments=op.arguments | ErasedValue(image).arguments())

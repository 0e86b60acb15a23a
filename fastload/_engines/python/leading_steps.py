"""Runs the leading steps of a pipeline natively, one sample at a time, for the Python engines.

Torchvision itself draws each crop and flip, from the image's size, and the core then decodes just
that crop. So the generators advance as under DataLoader, and the steps that follow in Python draw
what they would have drawn. A random step whose draws are not replayed here, and all that
follow it, run in Python.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from fastload._engines.base.repair import with_sample
from fastload._recipe.compiler import compile_transform, flatten
from fastload._recipe.op import Op
from fastload._recipe.recipe import Form, Recipe
from fastload._recipe.rules import conversion
from fastload._sources import Source
from fastload._storage.records import Kind, Records

# Given a step and a way to get an image of the current size, the op that does what was drawn.
Draw = Callable[[Any, Callable[[], torch.Tensor]], Op]


def _crop(top: int, left: int, height: int, width: int, **_: Any) -> Op:
    return Op("crop", {"left": left, "top": top, "width": width, "height": height})


def _flip(step: Any, _: Any) -> Op:
    return Op("horizontal_flip", {"probability": float(torch.rand(1) < step.p)})


def _v2_crop(step: Any, image: Callable[[], torch.Tensor]) -> Op:
    return _crop(**step.make_params([image()]))


# Each stands for the first op that its step compiles to.
_DRAWS: dict[type, Draw] = {
    v1.RandomResizedCrop: lambda s, image: _crop(*s.get_params(image(), s.scale, s.ratio)),
    v1.RandomCrop: lambda s, image: _crop(*s.get_params(image(), s.size)),
    v1.RandomHorizontalFlip: _flip,
    v2.RandomResizedCrop: _v2_crop,
    v2.RandomCrop: _v2_crop,
    v2.RandomHorizontalFlip: _flip,
}
_RANDOM_OPS = ("random_area_crop", "random_crop", "horizontal_flip")
_DRAW_NOTHING = {v1.Resize, v2.Resize, v1.CenterCrop, v2.CenterCrop, *conversion.RULES}
_PIXEL = torch.zeros((), dtype=torch.uint8, device="cpu")


class LeadingSteps:
    """Gives what a source's `transform` makes of one of its images."""

    def __init__(self, source: Source, recipe: Recipe, native: list[Any], rest: list[Any]) -> None:
        self.transform = source.dataset.transform
        self.bytes_read = 0
        self._source, self._recipe, self._rest = source, recipe, rest
        random_ops = [place for place, op in enumerate(recipe.ops) if op.name in _RANDOM_OPS]
        random_steps = [step for step in native if type(step) in _DRAWS]
        self._draws = list(zip(random_ops, random_steps, strict=True))
        self._fixed = None if self._draws else self._program(recipe.ops)

    @classmethod
    def of(cls, source: Source) -> "LeadingSteps | None":
        """None if the core would gain nothing."""
        steps = list(flatten(source.dataset.transform))
        count = 0
        while count < len(steps) and _can_lead(steps[count]):
            count += 1
        compiled = compile_transform(v1.Compose(steps[:count]))
        recipe, count = compiled.recipe, len(compiled.native_steps)
        only_flips = all(op.name == "horizontal_flip" for op in recipe.ops)
        if recipe.form is Form.PIL and only_flips:
            return None
        return cls(source, recipe, steps[:count], steps[count:])

    def __call__(self, index: int) -> Any:
        program = self._fixed

        def run(sample: Any) -> Any:
            nonlocal program  # Drawn once, even if the core gives up halfway and Pillow decodes.
            program = program or self._program(self._draw(sample))
            result = program.run(sample, 0, 0)
            if isinstance(sample, Records):
                self.bytes_read += _stored_bytes(sample)
            return result

        image = self._as_python_has_it(*with_sample(self._source, index, run))
        for step in self._rest:
            image = step(image)
        return image

    def _draw(self, sample: Any) -> tuple[Op, ...]:
        ops = list(self._recipe.ops)

        def image() -> torch.Tensor:
            width, height = self._program(tuple(ops[:place])).measure(sample, 0, 0)
            return _PIXEL.expand(3, height, width)

        for place, step in self._draws:
            ops[place] = _DRAWS[type(step)](step, image)
        return tuple(ops)

    def _program(self, ops: tuple[Op, ...]) -> Any:
        return replace(self._recipe, ops=ops).program(interleaved=self._recipe.form is Form.PIL)

    def _as_python_has_it(self, data: Any, width: int, height: int) -> Any:
        recipe = self._recipe
        if recipe.form is Form.PIL:
            return Image.frombytes("RGB" if recipe.channels == 3 else "L", (width, height), data)
        tensor = torch.from_numpy(data).view(recipe.dtype).view(recipe.channels, height, width)
        return tv_tensors.Image(tensor) if recipe.form is Form.TV_IMAGE else tensor


def _stored_bytes(sample: Records) -> int:
    row = sample.rows[0]
    if row["kind"] == Kind.FILE:
        return os.stat(sample.files[row["file"]]).st_size  # noqa: PTH116 (the name is bytes)
    return 0 if row["kind"] == Kind.MEMORY else int(row["length"])


def _can_lead(step: Any) -> bool:
    if type(step) in (v1.RandomCrop, v2.RandomCrop):
        return step.padding is None and not step.pad_if_needed
    return type(step) in _DRAWS or type(step) in _DRAW_NOTHING

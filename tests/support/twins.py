"""Runs a transform natively and in its own library, on the same image in any form."""

import functools
import random
from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from fastload._recipe.compiler import compile_transform
from fastload._recipe.recipe import Form, Recipe, all_levels
from fastload._recipe.rounding import rounded_otherwise
from support.draws import assert_same_distribution
from support.native_runs import run_recipe
from support.pictures import assert_within_a_level, photo


def as_tensor(image):
    if isinstance(image, Image.Image):
        return v2.functional.pil_to_tensor(image)
    return image.as_subclass(torch.Tensor)


@dataclass(frozen=True)
class Input:
    """An image, as a dataset would hand it over."""

    image: Image.Image
    is_tensor: bool = False

    @property
    def channels(self):
        return len(self.image.getbands())

    def compile(self, transform):
        form = Form.TENSOR if self.is_tensor else Form.PIL
        return compile_transform(transform, Recipe(form=form, table=all_levels(self.channels)))

    def ours(self, transform, count=1):
        """The results of `count` draws."""
        compiled = self.compile(transform)
        assert compiled.obstacle is None, compiled.obstacle
        recipe, program = compiled.recipe, compiled.recipe.program()
        results = [
            run_recipe(recipe, self.image, position=n, program=program) for n in range(count)
        ]
        assert recipe.size is None or {r.shape[1:] for r in results} == {recipe.size[::-1]}
        return results

    def theirs(self, transform):
        return as_tensor(transform(as_tensor(self.image) if self.is_tensor else self.image))

    def may_round_otherwise(self, transform):
        """Whether this torch, as on Windows, may be a level off in a step; `explain()` says so."""
        return self.is_tensor and bool(rounded_otherwise(self.compile(transform).recipe.ops))

    def assert_equal(self, transform):
        ours, theirs = self.ours(transform)[0], self.theirs(transform)
        levels = int(self.may_round_otherwise(transform))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=levels)

    def assert_nearly_equal(self, transform, share):
        assert_within_a_level(self.ours(transform)[0], self.theirs(transform), share)

    def assert_same_draws(self, transform, measure, count=1500):
        """`measure` turns a result into the numbers whose distributions are compared."""
        seed_everything()
        ours = [measure(result) for result in self.ours(transform, count)]
        theirs = [measure(self.theirs(transform)) for _ in range(count)]
        assert np.ptp(theirs, axis=0).max() > 0, "the measure sees no draw"
        assert_same_distribution(ours, theirs)


def seed_everything():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@functools.lru_cache(maxsize=8)
def _waves(length):
    return np.sin(np.arange(length) * np.array([[0.0], [0.01], [0.37], [2.1]]) + 1)


def fingerprint(result):
    """A few sums that nearly any change to an image moves."""
    values = result.double().flatten().numpy()
    return [*((_waves(values.size) * values).sum(axis=1) / 20).round(), round(values.std(), 1)]


def coordinates(width, height):
    """An image whose pixels say where they came from."""
    y, x = np.mgrid[:height, :width]
    return Image.fromarray(np.stack([x, y, x], axis=-1).astype(np.uint8))


versions = st.sampled_from([v1, v2])


@st.composite
def inputs(draw, smallest=1, tensors=None):
    sides = st.integers(smallest, 70)
    image = photo(draw(st.integers(0, 99)), draw(sides), draw(sides))
    if draw(st.booleans()):
        image = image.point(lambda level: 40 + level // 2)
    is_tensor = draw(st.booleans()) if tensors is None else tensors
    return Input(image.convert(draw(st.sampled_from(["RGB", "RGB", "L"]))), is_tensor)

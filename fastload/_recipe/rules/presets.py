"""The rule for `weights.transforms()` of torchvision's classification models."""

from functools import partial
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision.models import ResNet18_Weights

from fastload._recipe.recipe import Form, Recipe, Rule
from fastload._recipe.rules.containers import AddSteps


def _classification(add_steps: AddSteps, step: Any, recipe: Recipe) -> Recipe:
    steps = [
        v1.Resize(step.resize_size, step.interpolation, antialias=step.antialias),
        v1.CenterCrop(step.crop_size),
        *([v1.PILToTensor()] if recipe.form is Form.PIL else []),
        v1.ConvertImageDtype(torch.float32),
        v1.Normalize(step.mean, step.std),
    ]
    return add_steps(steps, recipe)


def rules(add_steps: AddSteps) -> dict[type, Rule]:
    # The class lives in a private module, but any classifier's weights lead to it.
    return {type(ResNet18_Weights.DEFAULT.transforms()): partial(_classification, add_steps)}

"""Chooses the engine for a loader, and says why. It loads no sample and changes nothing."""

import dis
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from torch.utils.data import DataLoader, default_collate

from fastload._engines.pipeline import Pipeline
from fastload._errors import Unsupported
from fastload._recipe.compiler import compile_transform, name_of
from fastload._recipe.recipe import Form
from fastload._store.sources import recognise

ENGINES = ("auto", "native", "workers", "inline")

# Beyond this, Pillow's threads queue for the GIL and processes do better.
_MAX_FOREIGN_SHARE = 0.2


@dataclass(frozen=True)
class Plan:
    """What `FastLoader.explain()` returns."""

    engine: str
    reason: str
    _pipeline: Pipeline | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        lines = [f"engine: {self.engine}", f"reason: {self.reason}"]
        if self.engine == "native" and self._pipeline is not None:
            chains = (
                ", ".join(["decode", *map(name_of, compiled.native_steps)])
                for compiled in self._pipeline.compiled.values()
            )
            lines += [f"native: {chain}" for chain in dict.fromkeys(chains)]
        return "\n".join(lines)


def make_plan(loader: DataLoader[Any], requested: str) -> Plan:
    """Pick the fastest engine that gives DataLoader's results, or check the one asked for."""
    if requested not in ENGINES:
        raise ValueError(f"engine={requested!r} is unknown: use one of {', '.join(ENGINES)}")
    python_engine = "workers" if loader.num_workers > 0 else "inline"
    if requested in ("workers", "inline"):
        if requested != python_engine:
            needed = "num_workers > 0" if requested == "workers" else "num_workers=0"
            raise ValueError(f"engine={requested!r} needs {needed}")
        return Plan(requested, f"engine={requested!r} was asked for")
    try:
        pipeline = _compile_dataset(loader.dataset)
        _check_native(loader, pipeline)
        if requested == "auto" and pipeline.foreign_share > _MAX_FOREIGN_SHARE:
            raise Unsupported(
                f"{pipeline.foreign_share:.0%} of the images are PNGs or others that only Pillow "
                "decodes"
            )
    except Unsupported as why:
        if requested == "native":
            raise ValueError(
                f"engine='native' cannot serve this loader: {why}. Change that, or use "
                "engine='auto'"
            ) from None
        return Plan(python_engine, str(why))
    return Plan("native", "the dataset and every transform compile", pipeline)


def _compile_dataset(dataset: Any) -> Pipeline:
    root = recognise(dataset)
    sources = root.sources()
    foreign = sum(source.foreign_share() * source.count() for source in sources)
    return Pipeline(
        root,
        {source: compile_transform(source.dataset.transform) for source in sources},
        foreign / max(1, sum(source.count() for source in sources)),
    )


def _check_native(loader: DataLoader[Any], pipeline: Pipeline) -> None:
    for compiled in pipeline.compiled.values():
        if compiled.obstacle is not None:
            raise Unsupported(compiled.obstacle)
        if compiled.recipe.form is Form.PIL:
            raise Unsupported("the transform gives PIL images: end it with ToTensor")
    if len({(recipe.dtype, recipe.channels) for recipe in pipeline.recipes}) > 1:
        raise Unsupported("the members of the ConcatDataset differ in dtype or channels")
    if loader.batch_sampler is None:
        raise Unsupported("batch_size=None leaves no batch to fill")
    if loader.collate_fn is not default_collate:
        raise Unsupported(f"collate_fn {name_of(loader.collate_fn)} is Python code")
    if loader.num_workers > 0 and loader.worker_init_fn and _may_alter_data(loader.worker_init_fn):
        raise Unsupported(f"worker_init_fn {name_of(loader.worker_init_fn)} may change the dataset")


def _may_alter_data(function: Callable[..., Any], depth: int = 2) -> bool:
    """Tell a `worker_init_fn` that only seeds, which threads can do without, from the rest."""
    while isinstance(function, functools.partial):
        function = function.func
    plain = getattr(function, "__func__", function)
    if not inspect.isfunction(plain):
        plain = type(function).__call__
    if not inspect.isfunction(plain):
        return False  # Built in, such as np.random.seed.
    if _stores_or_names_dataset(plain.__code__):
        return True
    callees = (plain.__globals__.get(name) for name in plain.__code__.co_names)
    return depth > 0 and any(
        _may_alter_data(callee, depth - 1)
        for callee in callees
        if inspect.isfunction(callee) and callee.__module__ == plain.__module__
    )


def _stores_or_names_dataset(code: CodeType) -> bool:
    stores = {"STORE_ATTR", "STORE_GLOBAL"}
    return bool({"dataset", "transform", "samples", "setattr"} & set(code.co_names)) or any(
        instruction.opname in stores for instruction in dis.get_instructions(code)
    )

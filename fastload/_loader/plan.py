"""Chooses the engine for a loader, and says why. It loads no sample and changes nothing."""

import dis
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from torch.utils.data import DataLoader, default_collate

from fastload._engines.base.pipeline import Pipeline
from fastload._engines.gpu.checks import DECODERS, check_pipeline
from fastload._engines.native.collate import names_used
from fastload._errors import Unsupported
from fastload._recipe.compiler import compile_transform, name_of
from fastload._recipe.recipe import Form, Recipe, all_levels
from fastload._sources import Source, recognise

ENGINES = ("auto", "native", "workers", "inline", *DECODERS)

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


def make_plan(loader: DataLoader[Any], requested: str, decode: str) -> Plan:
    """Pick the fastest engine that gives DataLoader's results, or check the one asked for."""
    if decode not in ("cpu", *DECODERS):
        raise ValueError(f"decode={decode!r} is unknown: use one of cpu, {', '.join(DECODERS)}")
    if decode in DECODERS or requested in DECODERS:
        return _plan_gpu_decode(loader, requested, decode)
    if requested not in ENGINES:
        raise ValueError(f"engine={requested!r} is unknown: use one of {', '.join(ENGINES)}")
    python_engine = "workers" if loader.num_workers > 0 else "inline"
    if requested in ("workers", "inline"):
        if requested != python_engine:
            needed = "num_workers > 0" if requested == "workers" else "num_workers=0"
            raise ValueError(f"engine={requested!r} needs {needed}")
        return Plan(requested, f"engine={requested!r} was asked for")
    pipeline = None
    try:
        pipeline = _compile_dataset(loader.dataset)
        _check_native(loader, pipeline)
        _check_collate(loader, pipeline, insisted=requested == "native")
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
        return Plan(python_engine, str(why), _for_python(loader, pipeline))
    return Plan("native", "the dataset and every transform compile", pipeline)


def _plan_gpu_decode(loader: DataLoader[Any], requested: str, decode: str) -> Plan:
    decoder = requested if decode == "cpu" else decode
    if requested not in ("auto", decoder):
        raise ValueError(
            f"decode={decode!r} is an engine of its own: leave out engine={requested!r}"
        )
    try:
        pipeline = _compile_dataset(loader.dataset)
        _check_native(loader, pipeline)
        if loader.collate_fn is not default_collate:
            raise Unsupported(f"collate_fn {name_of(loader.collate_fn)} would need the samples")
        for source in pipeline.compiled:
            if source.loads_tensors or source.size is not None:
                raise Unsupported(f"{name_of(source.dataset)} has no JPEGs that Pillow would open")
        check_pipeline(pipeline)
    except Unsupported as why:
        raise ValueError(
            f"decode={decoder!r} cannot serve this loader: {why}. Move that step to the GPU after "
            "the loader, or use decode='cpu'"
        ) from None
    return Plan(decoder, f"decode={decoder!r} was asked for", pipeline)


def _compile_dataset(dataset: Any) -> Pipeline:
    root = recognise(dataset)
    sources = root.sources()
    foreign = sum(source.foreign_share() * source.count() for source in sources)
    return Pipeline(
        root,
        {source: compile_transform(source.dataset.transform, _start(source)) for source in sources},
        foreign / max(1, sum(source.count() for source in sources)),
    )


def _start(source: Source) -> Recipe:
    form = Form.TENSOR if source.loads_tensors else Form.PIL
    return Recipe(form=form, size=source.size, table=all_levels(source.channels))


def _for_python(loader: DataLoader[Any], pipeline: Pipeline | None) -> Pipeline | None:
    """Workers may run the leading steps natively, on a dataset that plainly opens RGB images."""
    sources = [] if pipeline is None else list(pipeline.compiled)
    is_plain = not any(
        each.channels != 3 or each.loads_tensors or each.replaces_unreadable for each in sources
    )
    return None if not is_plain or _workers_alter_data(loader) else pipeline


def _check_collate(loader: DataLoader[Any], pipeline: Pipeline, *, insisted: bool) -> None:
    if loader.collate_fn is default_collate:
        return
    name, names = f"collate_fn {name_of(loader.collate_fn)}", names_used(loader.collate_fn)
    sizes = {recipe.size for recipe in pipeline.recipes}
    if len(sizes) > 1 or None in sizes:
        raise Unsupported(f"{name} may be given images of different sizes")
    if loader.num_workers > 0 and "get_worker_info" in names:
        raise Unsupported(f"{name} expects to run in a worker")
    # It would run on the training thread, where work on each sample is slower than in workers.
    if loader.num_workers > 0 and "default_collate" not in names and not insisted:
        raise Unsupported(f"{name} is Python code that does not build on default_collate")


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
    if _workers_alter_data(loader):
        raise Unsupported(f"worker_init_fn {name_of(loader.worker_init_fn)} may change the dataset")


def _workers_alter_data(loader: DataLoader[Any]) -> bool:
    init = loader.worker_init_fn
    return loader.num_workers > 0 and init is not None and _may_alter_data(init)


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

"""Chooses the engine for a loader, and says why. It loads no sample and changes nothing."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fastload._engines import Engines, decodes_on_gpu
from fastload._engines.base.contract import Request
from fastload._errors import Altered, Unsupported, printable


class Step(NamedTuple):
    """A part of the pipeline. Its `route` is "compiled", "deferred" or "plain Python"."""

    name: str
    route: str
    note: str = ""

    def __str__(self) -> str:
        return f"{self.route:14}{self.name}" + (f" ({self.note})" if self.note else "")


class Obstacle(NamedTuple):
    """Something that keeps the loader from its fastest route, and what to do about it."""

    cause: str
    remedy: str


@dataclass(frozen=True)
class Plan:
    """What `FastLoader.explain()` returns."""

    engine: str
    reason: str
    _native_steps: tuple[str, ...] = field(default=(), compare=False, repr=False)
    _defers_pixels: bool = field(default=False, compare=False, repr=False)
    # Whether the loader's settings may start workers, and may have their batches pinned.
    _has_workers: bool = field(default=False, compare=False, repr=False)
    _pins: bool = field(default=False, compare=False, repr=False)
    _may_reorder: bool = field(default=False, compare=False, repr=False)
    # Only `explain()` fills these in, since every epoch makes a plan.
    steps: tuple[Step, ...] = field(default=(), compare=False, repr=False)
    obstacles: tuple[Obstacle, ...] = field(default=(), compare=False, repr=False)
    _rounded_otherwise: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def _route(self) -> str:
        if self.engine not in ("workers", "inline"):
            return f"compiled, on the {self.engine} engine"
        how = "deferred pixels" if self._defers_pixels else "as written"
        return f"{how}, on the {self.engine} engine ({self.reason})"

    def __str__(self) -> str:
        lines = [f"engine: {self.engine}", f"reason: {self.reason}"]
        if self._defers_pixels:
            lines.append("pixels: deferred, wherever the dataset calls Pillow or torchvision")
        if self._rounded_otherwise:
            lines.append(
                f"pixels: {', '.join(self._rounded_otherwise)} may round otherwise than in this "
                "build of Pillow or torch; exact=True gives DataLoader's bytes"
            )
        lines += [f"native: {steps}" for steps in self._native_steps]
        lines += ["steps:", *(f"  {step}" for step in self.steps)] if self.steps else []
        for cause, remedy in self.obstacles:
            lines += [f"obstacle: {cause}", f"  remedy: {remedy}"]
        lines += [f"slower: {why}" for why in self._paths_off()]
        return "\n".join(map(printable, lines))

    def _paths_off(self) -> list[str]:
        """Looked up only for printing, since every epoch makes a plan."""
        from fastload._loader import fast_paths

        off = []
        if self._has_workers:
            off += fast_paths.in_workers(pins=self._pins) + fast_paths.in_mixing()
        if self._may_reorder:
            off += fast_paths.in_order_of_batches()
        if self.engine == "inline":
            off += fast_paths.in_inline_engine()
        if self._defers_pixels or self.engine not in ("workers", "inline"):
            off += fast_paths.in_kernels()
        if self._defers_pixels:
            off += fast_paths.in_formats() + fast_paths.in_deferral()
            off += fast_paths.in_slots() if self._has_workers else []
        return off


def make_plan(engines: Engines, names: tuple[str, ...], request: Request) -> Plan:
    """Take the first of the named engines that can serve."""
    plan, loader = _choose(engines, names, request), request.loader
    has_functions = request.custom_collate is not None or loader.worker_init_fn is not None
    has_workers = plan.engine == "workers" or (
        plan.engine == "native" and loader.num_workers > 0 and has_functions
    )
    pins = loader.pin_memory or request.placement.on_gpu
    may_reorder = plan.engine == "workers" and not loader.in_order
    return replace(plan, _has_workers=has_workers, _pins=pins, _may_reorder=may_reorder)


def _choose(engines: Engines, names: tuple[str, ...], request: Request) -> Plan:
    obstacles: list[str] = []
    keyword = "decode" if decodes_on_gpu(names[0]) else "engine"
    for name in names:
        try:
            remark = engines[name].check(request)
        except Unsupported as why:
            obstacles.append(str(why))
            continue
        if request.is_exact and not request.is_named:
            reason = "exact=True leaves every random draw to the dataset's own code"
            return Plan(name, reason, _defers_pixels=True)
        if obstacles:
            return Plan(name, obstacles[0], _defers_pixels=not request.is_named)
        if name != "native":
            return Plan(name, f"{keyword}={name!r} was asked for")
        try:
            reason, steps = "the dataset and every transform compile", _native_steps(request)
        except Altered:
            reason, steps = "engine='native' was asked for", ()
        return Plan(name, f"{reason}; {remark}" if remark else reason, steps)
    remedy = {
        "decode": "Move that step to the GPU after the loader, or use decode='cpu'",
        "engine": "Change that, or use engine='auto'",
    }[keyword]
    raise ValueError(f"{keyword}={names[0]!r} cannot serve this loader: {obstacles[0]}. {remedy}")


def _native_steps(request: Request) -> tuple[str, ...]:
    from fastload._recipe.compiler import name_of

    chains = (
        ", ".join(["decode", *map(name_of, compiled.native_steps)])
        for compiled in request.pipeline.compiled.values()
    )
    return tuple(dict.fromkeys(chains))

"""Runs a custom `collate_fn` on a batch that the core has already stacked."""

import dis
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch
from torch.utils.data import default_collate

from fastload._engines.base.contract import Request
from fastload._errors import Unsupported
from fastload._recipe.compiler import name_of
from fastload._torch_private import collate_functions


@dataclass(frozen=True)
class Stacked:
    """A whole batch as one sample, which `default_collate` unwraps without a copy."""

    images: torch.Tensor
    targets: list[Any]


def _unwrap(batch: list[Stacked], **_: Any) -> list[Any]:
    return [batch[0].images, default_collate(batch[0].targets)]


def check_collate(request: Request) -> None:
    """Raise Unsupported unless the loader's `collate_fn` can run on the training thread."""
    if (collate := request.custom_collate) is None:
        return
    name, names = f"collate_fn {name_of(collate)}", _names_used(collate)
    sizes = {recipe.size for recipe in request.pipeline.recipes}
    has_workers = request.loader.num_workers > 0
    if len(sizes) > 1 or None in sizes:
        raise Unsupported(f"{name} may be given images of different sizes")
    if has_workers and "get_worker_info" in names:
        raise Unsupported(f"{name} expects to run in a worker")
    # Work on each sample is slower on the training thread than in workers.
    if has_workers and "default_collate" not in names and not request.is_named:
        raise Unsupported(f"{name} is Python code that does not build on default_collate")


def takes_stacked(function: Callable[..., Any]) -> bool:
    if not only_default_collates(function) or (table := collate_functions()) is None:
        return False
    table[Stacked] = _unwrap
    return True


def _names_used(function: Callable[..., Any]) -> set[str]:
    """The global, enclosed and attribute names in a callable's code."""
    found = _plain_function(function)
    return set() if found is None else _names_in(found[0].__code__)


def only_default_collates(function: Callable[..., Any]) -> bool:
    """Whether the function's one use of its batch is `default_collate(batch)`, made once.

    Such a function cannot tell `[Stacked(...)]` from the list of samples.
    """
    if (found := _plain_function(function)) is None:
        return False
    plain, position = found
    code = plain.__code__
    if position >= code.co_argcount or {"locals", "vars", "eval"} & set(code.co_names):
        return False
    batch = code.co_varnames[position]
    steps = [
        step for step in dis.get_instructions(code) if step.opname not in ("PUSH_NULL", "PRECALL")
    ]
    uses = [at for at, step in enumerate(steps) if _reads(step, batch)]
    if batch in code.co_cellvars or not uses:
        return False
    at = uses[0]
    call = steps[at + 1]
    if steps[at].argval != batch or call.opname not in ("CALL", "CALL_FUNCTION", "CALL_METHOD"):
        return False
    # Later uses are harmless after `batch = default_collate(batch)`.
    is_rebound = steps[at + 2].opname == "STORE_FAST" and steps[at + 2].argval == batch
    runs_once = not any(step.is_jump_target or "JUMP" in step.opname for step in steps[: at + 2])
    if call.arg != 1 or not runs_once or (len(uses) > 1 and not is_rebound):
        return False
    return _value_loaded(plain, steps[:at]) is default_collate


def _plain_function(function: Any) -> tuple[Any, int] | None:
    """The Python function behind a callable, and the position of its argument for the batch."""
    position = 0
    while type(function) is functools.partial:
        function, position = function.func, position + len(function.args)
    if not inspect.isfunction(function) and not inspect.ismethod(function):
        function = function.__call__
    if inspect.ismethod(function):
        function, position = function.__func__, position + 1
    return (function, position) if inspect.isfunction(function) else None


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return {*code.co_names, *code.co_freevars}.union(*inner)


def _reads(step: dis.Instruction, variable: str) -> bool:
    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return "FAST" in step.opname and variable in names


def _value_loaded(function: Any, steps: list[dis.Instruction]) -> Any:
    """What the last steps leave on the stack, if they load a name or a module's attribute."""
    if not steps:
        return None
    last = steps[-1]
    if last.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        owner = _value_loaded(function, steps[:-1])
        return getattr(owner, last.argval, None) if inspect.ismodule(owner) else None
    if last.opname == "LOAD_DEREF" and last.argval in function.__code__.co_freevars:
        return function.__closure__[function.__code__.co_freevars.index(last.argval)].cell_contents
    return function.__globals__.get(last.argval) if last.opname == "LOAD_GLOBAL" else None

"""What a deferred tensor is, apart from its pixels: its type, its layout and its values.

None of that is worked out by rule. A step is run once, in the library, on a small tensor of the
same form that holds all 256 levels, and the result shows the new form.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from PIL import Image
from torchvision import tv_tensors

from fastload._errors import Unsupported
from fastload._lazy.pixels import Output, Size
from fastload._lazy.scope import using
from fastload._recipe.recipe import Formula, all_levels
from fastload._recipe.rules.conversion import scale_of

# A stand-in's width and height.
SIDE = 16
# Arguments that differ for each sample would fill memory with forms that are never used again.
_MOST_OUTCOMES = 256


class Outcome(NamedTuple):
    form: "Form"
    # Whether the result is the step's input itself, or at least lies in its memory.
    is_input: bool = False
    shares_memory: bool = False
    changes_input: bool = False


@dataclass(frozen=True, eq=False)
class Form:
    kind: type[torch.Tensor]
    # Channels x 1 x 256: the value that each level has become.
    table: torch.Tensor
    interleaved: bool
    # For a view of part of a tensor: whether it is narrower than that, and whether it is shorter.
    cropped: tuple[bool, bool] = (False, False)
    formula: Formula | None = None
    _outcomes: dict[Hashable, Outcome | None] = field(default_factory=dict, init=False)

    @cached_property
    def channels(self) -> int:
        return self.table.shape[0]

    @cached_property
    def holds_levels(self) -> bool:
        return self.table.dtype == torch.uint8 and torch.equal(
            self.table, all_levels(self.channels)
        )

    @cached_property
    def output(self) -> Output:
        table = self.table.contiguous().view(torch.uint8).numpy().tobytes()
        return Output(table, self.channels, self.interleaved, self.formula)

    def strides(self, size: Size) -> tuple[int, int, int]:
        width, height = size
        if self.interleaved:
            return 1, width * self.channels, self.channels
        return width * height, width, 1

    def viewed(self, kind: type[torch.Tensor], narrower: bool, shorter: bool) -> "Form":
        """The form of a view."""
        cropped = (self.cropped[0] or narrower, self.cropped[1] or shorter)
        if (kind, cropped) == (self.kind, self.cropped):
            return self
        if (outcome := self._outcomes.get((kind, cropped))) is None:
            outcome = Outcome(replace(self, kind=kind, cropped=cropped))
            self._outcomes[kind, cropped] = outcome
        return outcome.form

    def after(self, key: Hashable, learn: Callable[[Any], Outcome]) -> Outcome:
        """The outcome of a step, which `learn` finds from a stand-in the first time."""
        if key not in self._outcomes:
            if len(self._outcomes) >= _MOST_OUTCOMES:
                raise Unsupported("has other arguments for each sample")
            try:
                with using(None), torch.inference_mode(False):
                    self._outcomes[key] = learn(self._stand_in())
            except Exception:
                self._outcomes[key] = None
        if (outcome := self._outcomes[key]) is None:
            raise Unsupported("gives a tensor that the core cannot write")
        return outcome

    def kind_after(self, key: Hashable, step: Callable[[Any], Any]) -> type[torch.Tensor]:
        return self.after(key, lambda x: Outcome(replace(self, kind=type(step(x))))).form.kind

    def after_moving(self, key: Hashable, step: Callable[[Any], Any]) -> "Form":
        """For a step that makes a new tensor whose levels mean what they did."""

        def learn(stand_in: Any) -> Outcome:
            result = step(stand_in)
            if _shares_memory(result, stand_in) or result.dtype != self.table.dtype:
                raise Unsupported("does not make a new tensor")
            table = self.table if len(result) == self.channels else all_levels(len(result))
            return Outcome(form_of(result, table, self.formula))

        return self.after(key, learn).form

    def after_mapping(
        self, key: Hashable, step: Callable[[Any], Any], normalises: tuple[Any, Any] | None = None
    ) -> Outcome:
        """For a step that maps each value to another, such as normalising by a mean and a std."""

        def learn(stand_in: Any) -> Outcome:
            result = step(stand_in)
            table = _plain(result).reshape(self.table.shape).clone()
            formula = self._formula_of(table, normalises)
            if not _shares_memory(result, stand_in):
                return Outcome(form_of(result, table, formula))
            if (result.shape, result.stride()) != (stand_in.shape, stand_in.stride()):
                raise Unsupported("gives another view")
            form = replace(self, kind=type(result), table=table, formula=formula)
            return Outcome(form, result is stand_in, True, form.output.table != self.output.table)

        return self.after(key, learn)

    def _formula_of(
        self, table: torch.Tensor, normalises: tuple[Any, Any] | None
    ) -> Formula | None:
        """The likely arithmetic behind a table. The core uses it only if it proves to be exact."""
        if table.dtype != torch.float32:
            return None
        if self.formula is None:
            return Formula(scale_of(table), (0,) * self.channels, (1,) * self.channels)
        if normalises is None:
            return self.formula
        mean, std = (
            torch.as_tensor(v).flatten().expand(self.channels).tolist() for v in normalises
        )
        return Formula(self.formula.scale, tuple(mean), tuple(std))

    def _stand_in(self) -> Any:
        x, y = map(int, self.cropped)
        size = SIDE + 2 * x, SIDE + 2 * y
        shape = (self.channels, size[1], size[0])
        whole = torch.empty_strided(shape, self.strides(size), dtype=self.table.dtype, device="cpu")
        part = whole[:, y : y + SIDE, x : x + SIDE].copy_(self.table.view(-1, SIDE, SIDE))
        return part.as_subclass(self.kind)


def form_of(result: Any, table: torch.Tensor, formula: Formula | None = None) -> Form:
    """The form of a real result, which must be one that the core can write."""
    is_plain = result.is_cpu and not result.requires_grad and not result.storage_offset()
    if type(result) in (torch.Tensor, tv_tensors.Image) and is_plain and len(table) in (1, 3):
        _, height, width = result.shape
        for interleaved in (False, True):
            form = Form(type(result), table, interleaved, formula=formula)
            if result.stride() == form.strides((width, height)) and result.element_size() <= 8:
                return form
    raise Unsupported("gives a tensor that the core cannot write")


def form_of_conversion(convert: Callable[[Image.Image], Any], mode: str) -> Form:
    """The form of the tensor that a function makes of a PIL image."""
    with using(None), torch.inference_mode(False):
        levels = Image.frombytes("L", (SIDE, SIDE), bytes(range(256))).convert(mode)
        result = convert(levels)
        table = _plain(result).reshape(len(mode), 1, 256).clone()
        form = form_of(result, table)
        return replace(form, formula=form._formula_of(table, None))


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_subclass(torch.Tensor)


def _shares_memory(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()

"""Decides which lines of a user's code may be handed a deferred tensor.

A deferred tensor is a subclass until it is touched, which `type(x) is torch.Tensor` and a few of
torch's functions can tell. So a line gets real tensors unless one that it got was seen to go on to
a step that we defer, through code that never mentions `type`.
"""

import inspect
import sys
from collections.abc import Hashable
from types import FrameType
from typing import Any

_LIBRARIES = frozenset(["torch", "torchvision", "fastload"])


def _is_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES


def _caller() -> FrameType:
    """The innermost frame of the user's."""
    frame = sys._getframe(1)
    while _is_library(frame) and frame.f_back is not None:
        frame = frame.f_back
    return frame


class CallSites:
    def __init__(self) -> None:
        self._may_defer: dict[Hashable, bool] = {}
        # The real tensor that is being followed, and the site that it came from.
        self._tensor: Any = None
        self._site: Hashable = None

    def site(self, step: Hashable) -> Hashable:
        """One line of a loop may run many steps, so the step is part of a site."""
        frame = _caller()
        return frame.f_code, frame.f_lasti, step

    def may_defer(self, site: Hashable) -> bool:
        return self._may_defer.get(site, False)

    def follow(self, site: Hashable, tensor: Any) -> None:
        """Watch where a real tensor from a new site goes. Only one is followed at a time."""
        if site == self._site:
            self.stop_following()
        # A thread has one profile function, and a profiler's must stay.
        if site not in self._may_defer and self._site is None and sys.getprofile() is None:
            self._may_defer[site] = False
            if "type" not in _caller().f_code.co_names:
                self._site, self._tensor = site, tensor
                sys.setprofile(self._on_event)

    def reached_step(self, tensor: Any) -> None:
        if self._site is not None and tensor is self._tensor:
            self._may_defer[self._site] = True
            self.stop_following()

    def stop_following(self) -> None:
        if self._site is not None:
            self._site = self._tensor = None
            if sys.getprofile() == self._on_event:
                sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call" and _may_test_types(frame):
            arguments = inspect.getargvalues(frame).locals.values()
            if any(map(self._holds_tensor, arguments)):
                self.stop_following()
        elif event == "return" and self._holds_tensor(result) and _may_test_types(frame.f_back):
            self.stop_following()

    def _holds_tensor(self, value: Any) -> bool:
        if type(value) in (tuple, list, dict) and len(value) < 100:
            members = value.values() if type(value) is dict else value
            return any(member is self._tensor for member in members)
        return value is self._tensor


def _may_test_types(frame: FrameType | None) -> bool:
    return frame is not None and "type" in frame.f_code.co_names and not _is_library(frame)

"""A batch whose samples must first come from object storage."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from torch.utils.data import get_worker_info

from fastload._engines.base.waiting import wait_for
from fastload._errors import detached
from fastload._storage.errors import FetchError

if TYPE_CHECKING:  # It needs torchvision, which a spawned worker may not.
    from fastload._sources import Node
    from fastload._sources.base import Delivery


def is_remote(root: "Node") -> bool:
    return any(source.is_remote for source in root.sources())


class Arrival:
    """Starts to fetch them, and returns at once. Only `loading` raises an error."""

    def __init__(self, root: "Node", indices: Iterable[Any], *, for_core: bool) -> None:
        self._deliveries: list[Delivery] = []
        self._error: Exception | None = None
        try:
            for source, own, _ in root.shares(indices):
                if source.is_remote:
                    self._deliveries.append(source.request(own, for_core=for_core))
        except FetchError as error:
            self._error = detached(error)
        except Exception:  # Such as an index out of range, which loading will raise again.
            pass

    def poll(self, seconds: float) -> bool | None:
        """True once there is nothing left to wait for."""
        return all(delivery.wait(seconds) for delivery in self._deliveries) or None

    def wait(self) -> float:
        """Returns the seconds that it took."""
        began = time.perf_counter()
        if self.poll(0):
            return 0.0
        try:
            wait_for(self.poll, 0)
        except BaseException:
            self.cancel()
            raise
        return time.perf_counter() - began

    def cancel(self) -> None:
        for delivery in self._deliveries:
            delivery.cancel()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Have the datasets take the samples from what has arrived."""
        if self._error is not None:
            raise self._error
        with ExitStack() as stack:
            for delivery in self._deliveries:
                stack.enter_context(delivery)
            yield


def network_totals(seconds_waited: float = 0.0) -> dict[str, float]:
    """For the meter: this thread's use of object storage since the last call.

    Workers wait side by side, so each reports its share of their mean.
    """
    remote = sys.modules.get("fastload._storage.remote")
    totals = dict(remote.take_traffic()) if remote else {}
    if waited := seconds_waited + totals.pop("network_wait", 0.0):
        worker = get_worker_info()
        totals["network_wait"] = waited / (worker.num_workers if worker else 1)
    return totals

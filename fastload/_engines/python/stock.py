"""An epoch through DataLoader's public interface alone, for a torch whose internals have moved."""

from collections.abc import Iterator
from typing import Any

from fastload._engines.base.contract import Order, Request
from fastload._errors import EpochFailed, TimedOut
from fastload._torch_private import StockLoader

CONSEQUENCE = (
    "this loader runs as a plain DataLoader, whose workers do not persist and which skips no errors"
)

_KEPT = (
    *("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn"),
    *("multiprocessing_context", "prefetch_factor"),
)


class StockBatches(Iterator[Any]):
    def __init__(self, request: Request, order: Order | None) -> None:
        loader = request.loader
        options = {name: getattr(loader, name) for name in _KEPT}
        if order is None:
            options |= {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
        elif loader.batch_sampler is None:
            options |= {"batch_size": None, "sampler": order.indices}
        else:
            options |= {"batch_sampler": order.indices}
        generator = loader.generator if order is None else order.worker_seeds
        stock = StockLoader(loader.dataset, generator=generator, **options)
        stock.in_order = loader.in_order  # Torch 2.5 has no such argument.
        self._batches: Any = iter(stock)

    def __len__(self) -> int:
        return len(self._batches)

    def __next__(self) -> Any:
        try:
            return next(self._batches)
        except RuntimeError as error:
            # A worker's own errors begin with "Caught", so these words can only be torch's.
            if str(error).startswith("DataLoader timed out"):
                raise TimedOut(error) from None
            if str(error).startswith(("DataLoader worker (pid", "Pin memory thread exited")):
                raise EpochFailed(error) from None
            raise

    def close(self) -> None:
        self._batches = iter(())

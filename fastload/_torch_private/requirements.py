"""Checks that torch has the private names on which the inline and workers engines are built."""

import inspect
import pkgutil
from functools import cache

from fastload._torch_private import warn_missing

_LOADER = "torch.utils.data.dataloader"
_WORKER = "torch.utils.data._utils.worker"
_ITERATOR = (
    "_next_data _sampler_iter _index_sampler _num_yielded _profile_name _IterableDataset_len_called"
)

# Each private object, and the methods, attributes or parameters of it that we use.
INLINE = {
    f"{_LOADER}:DataLoader": "_index_sampler",
    f"{_LOADER}:_BaseDataLoaderIter": _ITERATOR,
    f"{_LOADER}:_SingleProcessDataLoaderIter": "_dataset_fetcher",
    "torch.utils.data._utils.fetch:_IterableDatasetFetcher": (
        "fetch dataset dataset_iter auto_collation collate_fn drop_last"
    ),
}
WORKERS = {
    **{name: used for name, used in INLINE.items() if "SingleProcess" not in name},
    f"{_LOADER}:_MultiProcessingDataLoaderIter": (
        "_reset _get_data _try_get_data _shutdown_workers _shutdown _task_info _workers "
        "_workers_status _pin_memory_thread _try_put_index _worker_queue_idx_cycle"
    ),
    f"{_LOADER}:DataLoader": "_index_sampler _iterator check_worker_number_rationality",
    "torch.utils.data:_DatasetKind": "create_fetcher",
    f"{_WORKER}:_worker_loop": "index_queue data_queue collate_fn",
    f"{_WORKER}:_ResumeIteration": "",
    f"{_WORKER}:_IterableDatasetStopIteration": "",
    f"{_WORKER}:ManagerWatchdog": "is_alive",
    "torch._utils:ExceptionWrapper": "exc_type",
    "torch._C:DisableTorchFunctionSubclass": "",
}


def are_met(requirements: dict[str, str], consequence: str) -> bool:
    """Warns of the first name that is missing."""
    if (missing := first_missing(requirements)) is not None:
        warn_missing(missing, consequence)
    return missing is None


def first_missing(requirements: dict[str, str]) -> str | None:
    for name, used in requirements.items():
        try:
            found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            return name.replace(":", ".")
        for member in used.split():
            if not hasattr(found, member) and member not in _names_within(found):
                return f"{name.replace(':', '.')}.{member}"
    return None


@cache
def _names_within(found: object) -> set[str]:
    """A function's parameters, or the attributes that the constructors of a class name."""
    if not inspect.isclass(found):
        return set(inspect.signature(found).parameters)  # type: ignore[arg-type]
    methods = (vars(kind).get(name) for kind in found.__mro__ for name in ("__init__", "_reset"))
    return {
        name for method in filter(inspect.isfunction, methods) for name in method.__code__.co_names
    }

"""The private names of torch and torchvision on which deferred tensors are built.

Each is looked up when it is used. If one has gone, the trial of deferred tensors fails, and
conversions stay with torchvision.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torchvision import transforms, tv_tensors
from torchvision.transforms.v2 import functional as v2

_CPU = torch.device("cpu")


def without_memory(
    kind: type[torch.Tensor], shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    """A tensor of a subclass that must handle every operation itself."""
    tensor = torch.Tensor._make_wrapper_subclass(kind, shape, strides, dtype=dtype, device=_CPU)
    # C++ that reads the memory regardless gets an error, and not a null pointer.
    message = "fastload has not computed this image yet: pass `tensor.contiguous()` instead"
    if hasattr(torch._C, "_set_storage_access_error_msg"):
        torch._C._set_storage_access_error_msg(tensor, message)
    elif hasattr(torch._C, "_set_storage_data_ptr_access_error_msg"):  # Newer CPU builds.
        storage = torch._C._storage_address(tensor)  # type: ignore[attr-defined]
        torch._C._set_storage_data_ptr_access_error_msg(storage, message)
    else:  # Older CPU builds. This guards `data_ptr`, though not `const_data_ptr`.
        torch._C._set_throw_on_mutable_data_ptr(tensor)  # type: ignore[attr-defined,unused-ignore]
    return tensor


def take_over(tensor: torch.Tensor, real: torch.Tensor) -> None:
    """Make a Python object stand for the memory of `real`, which stays usable."""
    with without_modes():
        torch._C._swap_tensor_impl(tensor, torch.Tensor.detach(real))


def with_own_memory(tensor: torch.Tensor) -> torch.Tensor:
    """A plain tensor over the memory of one whose subclass expects to have none."""
    with without_modes(), torch._C._DisableTorchDispatch():
        return torch.Tensor.detach(tensor)


def without_overrides() -> AbstractContextManager[Any]:
    """Within it, the `__torch_function__` of subclasses is not called."""
    return torch._C.DisableTorchFunctionSubclass()


def without_modes() -> AbstractContextManager[Any]:
    """Within it, neither are modes, such as that of `with torch.device(...)`."""
    return torch._C.DisableTorchFunction()


def has_modes() -> bool:
    """Whether the user has set torch's operations to be seen, or to give other results."""
    is_watched = torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack()
    return bool(is_watched or tv_tensors._torch_function_helpers._must_return_subclass())


def kernels_of(functional: str) -> dict[type, Any]:
    """The table in which a function of v2 finds its kernel for each type of input."""
    return v2._utils._KERNEL_REGISTRY[getattr(v2, functional)]  # type: ignore[no-any-return]


def resized_size(height: int, width: int, size: Any, max_size: Any) -> list[int]:
    """The height and width that v2's `resize` gives."""
    return v2._geometry._compute_resized_output_size((height, width), size, max_size)  # type: ignore[no-any-return]


def v1_kernels(kind: str) -> Any:
    """The module that holds v1's kernels for "pil" or for "tensor"."""
    return getattr(transforms, f"_functional_{kind}")

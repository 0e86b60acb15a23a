"""Recognises the errors that CUDA raises in a forked process."""

_SIGNS = ("CUDA error: initialization error", "re-initialize CUDA in forked")


def is_cuda_after_fork(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)

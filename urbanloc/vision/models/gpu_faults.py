"""Tells the errors of a GPU from those of the work that it was given."""

import re

_MESSAGES = re.compile(r"CUDA (driver )?(error|out of memory)|\b(CUDA_ERROR|CUBLAS_STATUS|CUDNN_STATUS)_|cuDNN error")


def gpu_fault(error: BaseException | None) -> str | None:
    """Return the message of a CUDA error or a full GPU that is this error or its cause.

    After most CUDA errors every later call in the process fails too, so only a new process can go on. PyTorch raises
    many of them as a plain `RuntimeError`, so they are known by their text. Our own errors may quote users' text.
    """
    while error:
        is_from_library = isinstance(error, RuntimeError) or type(error).__module__.startswith(("numba", "cuda"))
        if is_from_library and _MESSAGES.search(str(error)):
            return str(error).strip().partition("\n")[0][:200].rstrip(".")
        error = error.__cause__
    return None


def is_out_of_memory(fault: str) -> bool:
    """Whether a message of `gpu_fault` says that the GPU is full, which leaves the CUDA context intact."""
    return bool(re.search("out.of.memory|ALLOC_FAILED|ALLOCATION_FAILED", fault, re.IGNORECASE))

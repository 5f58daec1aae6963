import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold a file lock, which the kernel releases however the process ends."""
    with path.open("a") as file:
        fcntl.flock(file, mode)
        yield

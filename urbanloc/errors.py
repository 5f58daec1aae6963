"""The errors that users see. Each message names the cause and says what to do."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import pydantic


class UrbanlocError(Exception):
    """The root of every error that urbanloc raises on purpose."""


class InputError(UrbanlocError):
    """A file, argument or setting cannot be used."""

    @classmethod
    def invalid(cls, error: "pydantic.ValidationError", where: str = "") -> Self:
        return cls(where + describe_faults(error.errors()))


class NotFoundError(UrbanlocError):
    """No region, source, layer or object has that name."""


class QueryError(UrbanlocError):
    """PostgreSQL refused a user's query."""


class SetupError(UrbanlocError):
    """The database, the store, a program or the cluster cannot be reached or started."""


class UnavailableError(SetupError):
    """The database or the store does not answer, which may pass."""


class ModelError(SetupError):
    """A model cannot be loaded, so no unit of its stage can be computed."""


class GpuError(UrbanlocError):
    """A GPU is full, or a process's CUDA context is broken. Another process may succeed with the same work."""


class BusyError(UrbanlocError):
    """Another job holds the region."""


class WorkerError(UrbanlocError):
    """A worker died, time after time, on one piece of work."""

    def __init__(self, message: str, node: str) -> None:
        super().__init__(message, node)
        self.node = node

    def __str__(self) -> str:
        return str(self.args[0])


def describe_faults(faults: Sequence[Any]) -> str:
    """The first few of pydantic's errors, each with its field."""
    texts = (f"{'.'.join(map(str, each['loc']))}: {each['msg'].removeprefix('Value error, ')}" for each in faults[:3])
    return "; ".join(texts)


@contextmanager
def writing_to(target: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write {target}: {cause}.") from None

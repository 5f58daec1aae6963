"""What the layers below `platform` know of running work: a pool of workers, and a way to report progress."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Protocol, TypeVar

from urbanloc.storage.stores import Stores

ATTEMPTS = 3
"""How often an item is run before its workers' deaths are taken for its own doing."""

Item = TypeVar("Item")
Value = TypeVar("Value")

Progress = Callable[[str, int, int | None], None]
"""Called with what is being done, how many are done, and how many there are if that is known."""
OVERALL = "overall, s"
"""Under this label, a long build also reports the seconds that it has taken, and those that it expects to take."""


class Workers(Protocol):
    @property
    def is_started(self) -> bool:
        """Whether all work now goes to other processes."""

    def map(
        self,
        function: Callable[[Stores, Item], Value],
        items: Iterable[Item],
        count: int,
        *,
        gpu: bool = False,
        is_brief: bool = False,
        in_threads: bool = False,
    ) -> Iterator[tuple[Item, Value | Exception]]:
        """Call `function` on the cluster for each of about `count` items, which are drawn as workers come free.

        Yields each item as it finishes, with its value or with the exception that it raised. An item may run twice.
        `is_brief` work may well end sooner than a local Ray and its workers start, so it is begun in this process.
        With `in_threads`, for a function that mostly releases the GIL, all of it is done here, several items at once.
        Several threads may call this at once. Each draws its own items, and they share the workers equally.
        """


def attempt(function: Callable[[Stores, Item], Value], stores: Stores, item: Item) -> Value | Exception:
    try:
        return function(stores, item)
    except Exception as error:
        return error


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])

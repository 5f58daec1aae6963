"""One pool of Ray actors, an actor for each CPU, that serves every stage and every reader."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Self

from urbanloc.platform.cluster import launcher
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Item, Value, attempt
from urbanloc.vision import threads
from urbanloc.vision.models.gpu_faults import gpu_fault

if TYPE_CHECKING:
    from urbanloc.platform.cluster.dispatch import Dispatcher

WORKERS_START_SECONDS = 4.0
"""For a local Ray to start, and for its workers to load their libraries."""
CORES_OF_ONE_PROCESS = 1.5
"""About as many as its threads keep busy."""


class WorkerPool:
    """Starts Ray and each actor only once there is work for it, and releases the actors on exit.

    Several threads may call `map` at once, and then share the workers equally.
    """

    def __init__(self, stores: Stores, cpus: int | None, urgent: bool = False) -> None:
        self._stores, self._cpus, self._urgent = stores, cpus, urgent
        self._dispatcher: Dispatcher | None = None
        self._owner, self._starting, self._working_here = threading.get_ident(), threading.Lock(), threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._dispatcher:
            self._dispatcher.close()

    @property
    def is_started(self) -> bool:
        return bool(self._dispatcher or launcher.remote_address())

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
        remaining = iter(items)
        if is_brief and not self.is_started:
            threads.limit(self._cpus or threads.count())
            if in_threads:
                with self._working_here, threads.spread() as pool:
                    yield from pool.map(partial(self._attempt_here, function), remaining)
                return
            with self.stores_here() as stores:
                remaining, count = yield from self._begin_here(function, stores, remaining, count)
            if not count:
                return
        with self._starting:
            launcher.start_ray(self._cpus)
            from urbanloc.platform.cluster.dispatch import Dispatcher
            from urbanloc.platform.cluster.placement import Slots

            self._dispatcher = self._dispatcher or Dispatcher(Slots(self._stores, self._cpus, self._urgent))
        yield from self._dispatcher.map(function, remaining, count, gpu)

    def stores_here(self) -> AbstractContextManager[Stores]:
        """For work in the calling thread. Threads that shared a connection would share its transactions."""
        if threading.get_ident() == self._owner:
            return nullcontext(self._stores)
        return closing(Stores(self._stores.db.url, self._stores.store_location))

    def _attempt_here(self, function: Callable[[Stores, Item], Value], item: Item) -> tuple[Item, Value | Exception]:
        with self.stores_here() as stores:
            return item, attempt(function, stores, item)

    def _begin_here(
        self, function: Callable[[Stores, Item], Value], stores: Stores, items: Iterator[Item], count: int
    ) -> Generator[tuple[Item, Value | Exception], None, tuple[Iterator[Item], int]]:
        """Works until workers would win back the time that they take to start. Returns the rest, and how many."""
        saved_share = 1 / CORES_OF_ONE_PROCESS - 1 / threads.count()
        cpu_seconds = 0.0
        for index, item in enumerate(items):
            with self._working_here:  # The libraries' thread limits belong to the whole process.
                before = time.process_time()
                outcome = attempt(function, stores, item)
                if index:  # The first also loads libraries and models.
                    cpu_seconds += time.process_time() - before
            if isinstance(outcome, Exception) and gpu_fault(outcome):  # Only the GPU's own process can recover.
                return chain([item], items), max(1, count - index)
            yield item, outcome
            left = count - index - 1
            if index and left > 1 and left * cpu_seconds / index * saved_share > WORKERS_START_SECONDS:
                return items, left
        return items, 0

"""The Ray actor that does all the work."""

import os
import time
from collections.abc import Callable

from urbanloc.errors import UnavailableError
from urbanloc.jobs import heap, outage
from urbanloc.jobs.version import code_version
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Item, Value, attempt
from urbanloc.vision import threads


class Worker:
    def __init__(self, database_url: str, store_location: str, urgent: bool) -> None:
        self._stores = Stores(database_url, store_location)
        self._threads = 0
        heap.collect_rarely()
        heap.reuse_large_buffers()
        if not urgent:
            os.nice(19)

    def call(self, function: Callable[[Stores, Item], Value], item: Item, thread_count: int) -> Value | Exception:
        if thread_count != self._threads:
            threads.limit(thread_count)
            self._threads = thread_count
        outcome = attempt(function, self._stores, item)
        heap.release_buffers()
        if isinstance(outcome, UnavailableError):
            time.sleep(outage.PAUSE_SECONDS)
        return outcome

    def version(self) -> str:
        return code_version()

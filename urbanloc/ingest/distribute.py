"""Has workers do a reader's tasks, with results that do not depend on how many workers there are, or where."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from urbanloc.ingest.disk_maps import DiskDict
from urbanloc.ingest.stored import Stored
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Item, Value, Workers, attempt


class _UnseenError(Exception):
    """A worker does not have a local file, or has another at its path."""


def distribute(
    stores: Stores,
    workers: Workers | None,
    function: Callable[[Stores, Item], Value],
    items: Iterable[Item],
    count: int,
    files_of: Callable[[Item], Iterable[Stored]] | None = None,
    is_brief: bool = True,
) -> Iterator[tuple[Item, Value | Exception]]:
    """Like `Workers.map`, but yields the items in their order. Without `workers`, this process does them all.

    It also does those whose local files, which `files_of` names, a worker cannot read.
    """
    if workers is None or not count:
        yield from ((item, attempt(function, stores, item)) for item in items)
        return
    early, due = DiskDict[int, tuple[Item, Any]](), 0
    task = partial(_where_files_are, function, files_of)
    for (number, item), outcome in workers.map(task, enumerate(items), count, is_brief=is_brief):
        result = item, attempt(function, stores, item) if isinstance(outcome, _UnseenError) else outcome
        if number != due:
            early[number] = result
            continue
        yield result
        while (due := due + 1) in early:
            yield early.pop(due)


def _where_files_are(
    function: Callable[[Stores, Item], Value],
    files_of: Callable[[Item], Iterable[Stored]] | None,
    stores: Stores,
    numbered: tuple[int, Item],
) -> Value:
    for file in files_of(numbered[1]) if files_of else ():
        if not (file.is_remote or (Stored.at(file.url).stamp == file.stamp and os.access(file.url, os.R_OK))):
            raise _UnseenError
    return function(stores, numbered[1])

"""Has the parts of a large export read by workers."""

from collections.abc import Callable, Iterator, Sequence

from urbanloc.jobs.session import Session
from urbanloc.storage.work import Item, Value, batched
from urbanloc.vision import threads

MAX_BATCH = 16


def in_order(session: Session, read: Callable[[Item], Value], items: Sequence[Item], label: str) -> Iterator[Value]:
    """A few at a time, so that results never pile up. A lone item is not worth starting workers for."""
    if len(items) <= 1:
        yield from map(read, items)
        return
    size = min(2 * (session.settings.cpus or threads.count()), MAX_BATCH)
    with session.workers() as workers:
        for batch in batched(enumerate(items), size):
            done = workers.map(lambda _, numbered: read(numbered[1]), batch, len(batch))
            for _, outcome in sorted(done, key=lambda result: result[0][0]):
                if isinstance(outcome, Exception):
                    raise outcome
                yield outcome
            session.progress(label, batch[-1][0] + 1, len(items))

"""Runs Dask's graphs on Ray, which starts only when something is computed."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from urbanloc.platform.cluster import launcher
from urbanloc.storage.work import Item, Value
from urbanloc.vision import threads

if TYPE_CHECKING:
    from urbanloc.platform.api.session import Session

MAX_BATCH = 16


def on_ray(cpus: int | None, graph: Any, keys: Any, **options: Any) -> Any:
    launcher.start_ray(cpus)
    from ray.util.dask import ray_dask_get

    return ray_dask_get(graph, keys, **options)


def make_default(session: "Session") -> None:
    """Have `compute()` run on Ray, unless the user has chosen a scheduler."""
    import dask.config

    session.workers()  # Refuses a cluster that cannot reach the database.
    if dask.config.get("scheduler", None) is None:
        # Dask's other shuffle goes through a disk that all workers share.
        dask.config.set({"scheduler": partial(on_ray, session.settings.cpus), "dataframe.shuffle.method": "tasks"})


def in_order(
    session: "Session", function: Callable[[Item], Value], items: Sequence[Item], label: str
) -> Iterator[Value]:
    """A few at a time, so that results never pile up. A lone item is not worth starting Ray for."""
    if len(items) <= 1:
        yield from map(function, items)
        return
    from dask.base import compute
    from dask.delayed import delayed

    session.workers()
    size = min(2 * (session.settings.cpus or threads.count()), MAX_BATCH)
    for start in range(0, len(items), size):
        batch = [delayed(partial(function, item))() for item in items[start : start + size]]
        yield from compute(*batch, scheduler=partial(on_ray, session.settings.cpus))
        session.progress(label, start + len(batch), len(items))

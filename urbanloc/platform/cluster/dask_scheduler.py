"""Runs Dask's graphs on Ray, which starts only when something is computed."""

from functools import partial
from typing import Any

from urbanloc.jobs.session import Session
from urbanloc.platform.cluster import launcher


def on_ray(cpus: int | None, graph: Any, keys: Any, **options: Any) -> Any:
    launcher.start_ray(cpus)
    from ray.util.dask import ray_dask_get

    return ray_dask_get(graph, keys, **options)


def make_default(session: Session) -> None:
    """Have `compute()` run on Ray, unless the user has chosen a scheduler."""
    import dask.config

    session.check_cluster()
    if dask.config.get("scheduler", None) is None:
        # Dask's other shuffle goes through a disk that all workers share.
        dask.config.set({"scheduler": partial(on_ray, session.settings.cpus), "dataframe.shuffle.method": "tasks"})

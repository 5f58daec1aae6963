from collections.abc import Callable
from typing import Any

from urbanloc.errors import InputError
from urbanloc.jobs.queue.client import JobQueue
from urbanloc.jobs.queue.records import Job


class Jobs(JobQueue):
    def submit(self, method: Callable[..., object], /, *arguments: Any, **options: Any) -> Job:
        """Queue a call of a region's `ingest_*`, `build`, `localize` or `refresh`, which as a job also builds.

        For example, `submit(region.ingest_ortho, "ortho.tif", crs="EPSG:25832")`.
        """
        from urbanloc.jobs.queue.calls import METHODS
        from urbanloc.platform.api.region import Region, bind

        if isinstance(region := getattr(method, "__self__", None), Region):
            for name, model in METHODS.items():
                if method == getattr(region, name):
                    return self.add(bind(model, region.name, arguments, options))
        raise InputError(f"A job is one of these methods of a region: {', '.join(METHODS)}.")

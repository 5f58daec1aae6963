"""The whole service: the HTTP server, the replicas that localize, and the queue's workers and schedules."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from urbanloc.errors import InputError
from urbanloc.jobs import heap
from urbanloc.platform.api import Workspace
from urbanloc.platform.cluster import launcher
from urbanloc.platform.http.listener import answering, listen, url_of
from urbanloc.platform.http.token import api_token

MIN_EXPOSED_TOKEN = 16


@contextmanager
def serving(
    workspace: Workspace, host: str, port: int, replicas: int | None, gpus: float | None, jobs: int
) -> Iterator[str]:
    """Serve in the background, and give the URL. Port 0 picks a free one. See docs/service.md."""
    settings = workspace._session.settings
    token = api_token(settings)
    if len(token) < MIN_EXPOSED_TOKEN and host not in ("127.0.0.1", "::1", "localhost"):
        raise InputError(f"To serve other machines, the token needs at least {MIN_EXPOSED_TOKEN} characters.")
    if gpus is not None and not (0 <= gpus <= 1):
        raise InputError("A replica's share of a GPU is from 0 to 1.")
    workspace._session.workers()  # Refuses a cluster that cannot reach the stores.
    with listen(host, port) as listener:
        launcher.start_ray(settings.cpus)  # It sets variables that Ray reads as it is imported.
        from urbanloc.platform.http.app import create_app
        from urbanloc.platform.http.deployment import deployed

        heap.reuse_large_buffers()
        database_url = settings.database_url.get_secret_value() if settings.database_url else None
        open_workspace = partial(Workspace, settings.home, database_url=database_url, store=settings.store)
        with (
            deployed(replicas, gpus) as localizers,
            workspace.jobs.runner(jobs) if jobs else nullcontext(),
            answering(create_app(open_workspace, token, localizers), listener),
        ):
            yield url_of(listener)

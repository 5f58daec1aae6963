"""The whole service: the HTTP server, the replicas that localize, and the queue's workers and schedules."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from urbanloc.errors import InputError
from urbanloc.jobs import heap
from urbanloc.jobs.queue.client import JobQueue
from urbanloc.jobs.session import Session
from urbanloc.platform.cluster import launcher
from urbanloc.platform.http.listener import answering, listen, url_of
from urbanloc.platform.http.options import ServeOptions
from urbanloc.platform.http.token import api_token

MIN_EXPOSED_TOKEN = 16


@contextmanager
def serving(session: Session, options: ServeOptions) -> Iterator[str]:
    """Serve in the background, and give the URL. Port 0 picks a free one. See docs/service.md."""
    settings = session.settings
    token = api_token(settings)
    if len(token) < MIN_EXPOSED_TOKEN and options.host not in ("127.0.0.1", "::1", "localhost"):
        raise InputError(f"To serve other machines, the token needs at least {MIN_EXPOSED_TOKEN} characters.")
    session.check_cluster()
    with listen(options.host, options.port) as listener:
        launcher.start_ray(settings.cpus)  # It sets variables that Ray reads as it is imported.
        from urbanloc.platform.http.app import create_app
        from urbanloc.platform.http.base_map import BaseMap
        from urbanloc.platform.http.deployment import deployed

        heap.reuse_large_buffers()
        base_map = BaseMap(options.base_map, options.base_map_credit) if options.base_map else None
        open_session = partial(Session, settings, session.cluster)
        with (
            deployed(options.replicas, options.gpus) as localizers,
            JobQueue(session).runner(options.jobs) if options.jobs else nullcontext(),
            answering(create_app(open_session, token, localizers, base_map), listener),
        ):
            yield url_of(listener)

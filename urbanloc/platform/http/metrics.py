"""Metrics for Prometheus."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from urbanloc.jobs.queue.client import JobQueue
from urbanloc.jobs.queue.schedules import Schedules
from urbanloc.jobs.session import Session

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        self.requests = Histogram(
            "urbanloc_http_request_seconds",
            "Time until the reply began.",
            ["route", "status"],
            buckets=SECONDS,
            registry=registry,
        )
        self.localizations = Counter(
            "urbanloc_localizations", "Photos localized or refused.", ["region", "status"], registry=registry
        )
        self.photos = Gauge(
            "urbanloc_photos_admitted", "Photos that are being uploaded, queued or localized.", registry=registry
        )

    def text(self, session: Session) -> bytes:
        return generate_latest(self._registry) + generate_latest(_stored(session))


def _stored(session: Session) -> CollectorRegistry:
    """From the database, so the same on every server and after a restart."""
    registry = CollectorRegistry()
    refreshes = Gauge(
        "urbanloc_last_successful_refresh_timestamp_seconds", "0 if there was none.", ["region"], registry=registry
    )
    for region, finished in Schedules(session).last_refreshes().items():
        refreshes.labels(region).set(finished.timestamp() if finished else 0)
    held = Gauge("urbanloc_refresh_held", "1 while a mass change waits to be accepted.", ["region"], registry=registry)
    for region, is_held in session.stores.db.rows("history.held_regions"):
        held.labels(region).set(is_held)
    jobs = Gauge("urbanloc_jobs", "Jobs by their status.", ["kind", "status"], registry=registry)
    for labels, count in JobQueue(session).counts().items():
        jobs.labels(*labels).set(count)
    return registry


class Timing:
    """Middleware. Its labels are routes, never paths, so that callers cannot make more of them."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        def observe(status: int) -> None:
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.requests.labels(route, status).observe(time.perf_counter() - started)

        async def send_and_observe(message: Message) -> None:
            if message["type"] == "http.response.start":
                observe(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, send_and_observe)
        except Exception:
            observe(500)
            raise

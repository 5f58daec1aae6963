"""Takes jobs from procrastinate's queues, runs each in a child process, and sees to schedules and dead runners."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing, contextmanager
from threading import Event
from typing import Any

import procrastinate
import psycopg
from procrastinate.jobs import Job as Ticket

from urbanloc.errors import UnavailableError
from urbanloc.jobs.environment import Settings
from urbanloc.jobs.queue import local_files, upkeep
from urbanloc.jobs.queue.children import Children
from urbanloc.jobs.session import Cluster, Session
from urbanloc.storage.database import Database, Row
from urbanloc.storage.stores import Stores

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 5
BACKOFF_SECONDS = (1, 10, 60, 300)
MAX_PASSES = 600
"""A refresh is left to the machine that has its files this often, about once a second. Then any runner tries it."""
TICK_SECONDS = 1.0
SWEEP_SECONDS = 3600


class Interrupted(Exception):
    def __init__(self, pause_seconds: int) -> None:
        self.pause_seconds = pause_seconds


class Again(procrastinate.BaseRetryStrategy):
    """A ticket always comes back, and keeps its turn. The job's own row counts the attempts."""

    def get_retry_decision(self, *, exception: BaseException, job: Ticket) -> procrastinate.RetryDecision:
        pause = exception.pause_seconds if isinstance(exception, Interrupted) else 1
        return procrastinate.RetryDecision(retry_in={"seconds": pause})


class Runner:
    def __init__(self, settings: Settings, cluster: Cluster, at_once: int) -> None:
        self._settings, self._cluster, self._at_once = settings, cluster, at_once
        self._stopping = Event()
        self._workers: set[int | None] = set()
        """procrastinate's ids for the workers that brought us a job in this session."""

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """On exit, jobs under way are stopped and queued again."""
        # Its lines are about tickets. Ours say what became of the job.
        logging.getLogger("procrastinate").setLevel(logging.CRITICAL)
        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
        with ThreadPoolExecutor(1, "runner") as thread:
            running = thread.submit(self._outlive_the_database)
            try:
                yield
            finally:
                self._stopping.set()
                running.result()

    def _outlive_the_database(self) -> None:
        """A new session also starts an embedded server that has died."""
        pause = TICK_SECONDS
        while not self._stopping.is_set():
            try:
                with closing(Session(self._settings, self._cluster)) as session:
                    session.stores.db.execute("jobs.retire", workers=list(self._workers))
                    pause, self._workers = TICK_SECONDS, set()
                    asyncio.run(self._serve(session.stores))
            except Exception as error:
                log.warning("The runner starts again in %d s: %s", pause, error)
                self._stopping.wait(pause)
                pause = min(2 * pause, 15)

    async def _serve(self, stores: Stores) -> None:
        url, children = stores.db.url, Children(self._settings, self._cluster)
        pool: dict[str, Any] = {"min_size": 1, "max_size": 4, "timeout": 5, "configure": _prepare}
        app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url, **pool))

        @app.task(name="run", pass_context=True, retry=Again())
        async def run(context: procrastinate.JobContext, job: int) -> None:
            self._workers.add(context.job.worker_id)
            await self._attempt(url, context.job, children)

        async with aclosing(children), app.open_async():
            lanes = [_lane(app, queue, self._at_once) for queue in ("map", "localize")]
            duties = self._keep_up(stores), _sweep(stores), _keep_one_ready(children)
            tasks = [asyncio.create_task(each) for each in (*duties, *lanes)]
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            if not self._stopping.is_set():
                await app.connector.close_async()  # Or the workers would wait for a database that has gone.
            await asyncio.gather(*tasks, return_exceptions=True)
            done.pop().result()

    async def _keep_up(self, stores: Stores) -> None:
        while not self._stopping.is_set():
            pause = TICK_SECONDS
            try:
                await asyncio.to_thread(upkeep.tick, stores.db)
            except UnavailableError:
                raise
            except Exception as error:  # No reason to stop the jobs under way.
                log.warning("Cannot check the schedules and the queue: %s", error)
                pause *= 30
            await asyncio.to_thread(self._stopping.wait, pause)

    async def _attempt(self, url: str, ticket: Ticket, children: Children) -> None:
        if ticket.attempts < MAX_PASSES and await asyncio.to_thread(_has_better_runner, url, ticket):
            raise Interrupted(1)
        limits = {"ticket": ticket.id, "max_attempts": MAX_ATTEMPTS}
        if not (job := await _ask(url, "jobs.begin", node=socket.gethostname(), **limits)):
            await _ask(url, "jobs.give_up", **limits)
            return
        log.info("Job %d: attempt %d", job.id, job.attempts)
        attempt = {"job": job.id, "lease": job.lease}
        try:
            cause = await children.attempt(job.id, job.lease)
        except asyncio.CancelledError:
            await _ask(url, "jobs.interrupt", **attempt, counted=not self._stopping.is_set(), error=None)
            raise
        if cause is not None and await _ask(url, "jobs.interrupt", **attempt, counted=True, error=cause):
            log.warning("Job %d: %s", job.id, cause)
            raise Interrupted(BACKOFF_SECONDS[job.attempts - 1] if job.attempts < MAX_ATTEMPTS else 0)


async def _lane(app: procrastinate.App, queue: str, at_once: int) -> None:
    await app.run_worker_async(
        queues=[queue],
        concurrency=at_once,
        install_signal_handlers=False,
        shutdown_graceful_timeout=0,
        delete_jobs="always",
        fetch_job_polling_interval=TICK_SECONDS,
        update_heartbeat_interval=2 * TICK_SECONDS,
        stalled_worker_timeout=3600,
    )


async def _keep_one_ready(children: Children) -> None:
    while True:
        await children.keep_one_ready()
        await asyncio.sleep(TICK_SECONDS)


async def _sweep(stores: Stores) -> None:
    def sweep() -> None:
        with closing(Stores(stores.db.url, stores.store_location)) as own:
            upkeep.sweep(own)

    while True:
        try:
            await asyncio.to_thread(sweep)
        except Exception as error:
            log.warning("Cannot delete old uploads: %s", error)
        await asyncio.sleep(SWEEP_SECONDS)


def _has_better_runner(url: str, ticket: Ticket) -> bool:
    with closing(Database(url)) as db:
        return local_files.has_better_runner(db, ticket.id or 0)


async def _ask(url: str, statement: str, **params: Any) -> Row:
    def ask() -> Row:
        with closing(Database(url)) as db:
            return db.row(statement, **params)

    return await asyncio.to_thread(ask)


async def _prepare(connection: psycopg.AsyncConnection[Any]) -> None:
    await connection.execute("set search_path = urbanloc, public")
    await connection.execute("select set_config('urbanloc.node', %s, false)", [socket.gethostname()])
    await connection.commit()

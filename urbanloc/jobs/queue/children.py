"""A runner's child processes. Starting one takes longer than many a job, so one waits ready, and each is used again."""

import asyncio
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self
from uuid import UUID

from urbanloc.jobs.environment import Settings
from urbanloc.jobs.queue.child import GRACE_SECONDS
from urbanloc.jobs.session import Cluster

IDLE_SECONDS = 60
"""After so long without a job, a child that has had one is stopped, which frees its models and any Ray of its own."""


@dataclass
class Child:
    process: asyncio.subprocess.Process
    answers: asyncio.StreamReader
    orders: asyncio.StreamWriter
    scratch: str
    cluster: Cluster
    ray: dict[str, str]
    """The variables that lead it to the runner's Ray."""
    finished_at: float | None = None

    @classmethod
    async def start(cls, settings: Settings, cluster: Cluster) -> Self:
        ray, scratch = dict(cluster.child_environment()), tempfile.mkdtemp(prefix="urbanloc-job-")
        environment = os.environ | ray
        environment |= {"URBANLOC_HOME": str(settings.home), "URBANLOC_STORE": settings.store_location}
        if settings.database_url:
            environment["URBANLOC_DATABASE_URL"] = settings.database_url.get_secret_value()
        ours, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", cluster.job_process, str(theirs.fileno()), scratch),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment | {"TMPDIR": scratch},
                start_new_session=True,
            )
        return cls(process, *await asyncio.open_unix_connection(sock=ours), scratch, cluster, ray)

    @property
    def is_ready(self) -> bool:
        is_recent = self.finished_at is None or time.monotonic() - self.finished_at < IDLE_SECONDS
        return is_recent and self.process.returncode is None and self.ray == self.cluster.child_environment()

    async def attempt(self, job: int, lease: UUID) -> str | None:
        self.orders.write(f"{json.dumps({'job': job, 'lease': str(lease)})}\n".encode())
        with suppress(ConnectionError):
            if answer := await self.answers.readline():
                cause: str | None = json.loads(answer)
                return cause
        code = await self.process.wait()
        return f"Its process was killed by signal {-code}." if code < 0 else f"Its process exited with code {code}."

    async def stop(self) -> None:
        """Also ends whatever it has left behind, such as a Ray of its own."""
        try:
            self.orders.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.process.wait(), GRACE_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            await self.process.wait()
            shutil.rmtree(self.scratch, ignore_errors=True)


class Children:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._start = partial(Child.start, settings, cluster)
        self._idle: list[Child] = []
        self._busy = 0
        self._starting = asyncio.Lock()

    async def attempt(self, job: int, lease: UUID) -> str | None:
        """Returns why the job is to be tried again, or None. Only a child that saw its job to the end gets another."""
        self._busy += 1
        try:
            async with self._starting:
                child = self._take(is_ready=True) or await self._start()
            cause: str | None = "It was stopped."
            try:
                return (cause := await child.attempt(job, lease))
            finally:
                if cause is None:
                    child.finished_at = time.monotonic()
                    self._idle.append(child)
                else:
                    await child.stop()
        finally:
            self._busy -= 1

    async def keep_one_ready(self) -> None:
        while spent := self._take(is_ready=False):
            await spent.stop()
        async with self._starting:
            if not self._idle and not self._busy:
                self._idle.append(await self._start())

    async def aclose(self) -> None:
        await asyncio.gather(*(child.stop() for child in self._idle))

    def _take(self, is_ready: bool) -> Child | None:
        if child := next((child for child in reversed(self._idle) if child.is_ready == is_ready), None):
            self._idle.remove(child)
        return child

"""Has the workers of a large job take turns with a fixed number of database connections."""

import asyncio
import threading
import time
from typing import Any

import ray

from urbanloc.storage.stores import Stores

LINGER_SECONDS = 0.1
"""Statements come in bursts, and a new connection costs the server as much as a whole batch's commit."""
LONGEST_TURN_SECONDS = 2
"""After this long, a worker lets the others go first as soon as its statement or transaction ends."""


class Semaphore:
    """A Ray actor. It knows who holds each permit, so that the driver can take back that of a dead worker."""

    def __init__(self, permits: int) -> None:
        self._permits = asyncio.Semaphore(permits)
        self._holders: set[str] = set()
        self._dead: set[str] = set()

    async def acquire(self, worker: str) -> None:
        if worker not in self._holders:
            await self._permits.acquire()
            self._holders.add(worker)
            if worker in self._dead:
                await self.release(worker)

    async def release(self, worker: str) -> None:
        if worker in self._holders:
            self._holders.remove(worker)
            self._permits.release()

    async def forget(self, worker: str) -> None:
        self._dead.add(worker)
        await self.release(worker)


class Turn:
    """A worker's right to be connected, as a re-entrant context manager. Its threads share it."""

    def __init__(self, semaphore: Any, worker: str, stores: Stores) -> None:
        self._semaphore, self._worker, self._stores = semaphore, worker, stores
        self._lock, self._depth = threading.RLock(), 0
        self._began = self._last_used = 0.0
        self._is_held = threading.Event()
        threading.Thread(target=self._end_idle_turns, daemon=True).start()

    def __enter__(self) -> None:
        with self._lock:
            if not self._is_held.is_set():
                ray.get(self._semaphore.acquire.remote(self._worker))
                self._began = time.monotonic()
                self._is_held.set()
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            self._last_used = time.monotonic()
            if not self._depth and self._last_used > self._began + LONGEST_TURN_SECONDS:
                self._end()

    def _end_idle_turns(self) -> None:
        while self._is_held.wait():
            time.sleep(LINGER_SECONDS / 2)
            with self._lock:
                if self._is_held.is_set() and not self._depth and time.monotonic() > self._last_used + LINGER_SECONDS:
                    self._end()

    def _end(self) -> None:
        self._is_held.clear()
        self._stores.disconnect()
        ray.get(self._semaphore.release.remote(self._worker))

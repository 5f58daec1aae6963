"""Has the workers of a large job take turns with a fixed number of database connections."""

import asyncio
import threading
from typing import Any

import ray

from urbanloc.storage.stores import Stores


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

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                ray.get(self._semaphore.acquire.remote(self._worker))
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._stores.disconnect()
                ray.get(self._semaphore.release.remote(self._worker))

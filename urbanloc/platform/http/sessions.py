"""Lends each request a session of its own, since a database connection serves one thread at a time."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated

import anyio
import psycopg
from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from urbanloc.errors import SetupError
from urbanloc.jobs.session import Session
from urbanloc.platform.http.errors import Overloaded
from urbanloc.storage.stores import Stores

CONNECTIONS = 8
WAIT_SECONDS = 30


class SessionPool:
    def __init__(self, open_session: Callable[[], Session]) -> None:
        self._open = open_session
        self._idle: list[Session] = []
        self._turns = anyio.Semaphore(CONNECTIONS)

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Session]:
        """Waits on the event loop, so that waiting requests cannot take the threads that running ones need."""
        with anyio.move_on_after(WAIT_SECONDS) as waiting:
            await self._turns.acquire()
        if waiting.cancelled_caught:
            raise Overloaded(f"Every database connection was busy for {WAIT_SECONDS} s.", WAIT_SECONDS)
        try:
            session = await run_in_threadpool(self._connected, self._idle.pop() if self._idle else None)
            try:
                yield session
            finally:
                self._idle.append(session)
        finally:
            self._turns.release()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _connected(self, session: Session | None) -> Session:
        """One whose connection was lost is opened anew, which also starts an embedded server that has died."""
        if session:
            try:
                session.stores.db.connection.execute("")
                return session
            except (psycopg.OperationalError, SetupError):
                session.close()
        return self._open()


async def _session(request: Request) -> AsyncIterator[Session]:
    async with request.app.state.sessions.lend() as session:
        yield session


LentSession = Annotated[Session, Depends(_session)]
"""A route's parameter. The session is the route's own until its reply has been sent."""


async def _stores(session: LentSession) -> Stores:
    return session.stores


LentStores = Annotated[Stores, Depends(_stores)]

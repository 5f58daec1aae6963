"""Offers the embedded server, which has only a Unix socket, on a loopback port. It still asks for the password."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from psycopg.conninfo import conninfo_to_dict

from urbanloc.errors import InputError


def offer(url: str, port: int | None, announce: Callable[[str], None]) -> None:
    """Announce the URL to connect to, and run until interrupted."""
    asyncio.run(_offer(url, port, announce))


async def _offer(url: str, port: int | None, announce: Callable[[str], None]) -> None:
    if port is not None:
        parts = conninfo_to_dict(url)
        if not str(parts.get("host")).startswith("/"):
            raise InputError("--port is for the embedded server. Yours already listens on TCP.")
        socket = f"{parts['host']}/.s.PGSQL.{parts.get('port', 5432)}"
        try:
            server = await asyncio.start_server(partial(_relay, socket), "127.0.0.1", port)
        except OSError as error:
            raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another.") from None
        url = url.partition("?")[0].replace("@/", f"@127.0.0.1:{server.sockets[0].getsockname()[1]}/")
    announce(url)
    await asyncio.Event().wait()


async def _relay(socket: str, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
    from_server, to_server = await asyncio.open_unix_connection(socket)
    with suppress(asyncio.CancelledError):
        await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with closing(sink), suppress(ConnectionError):
        while data := await source.read(2**16):
            sink.write(data)
            await sink.drain()

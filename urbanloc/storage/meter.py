"""Limits how much a connection to PostgreSQL may receive.

libpq holds a whole row or error message in memory before its caller sees any of it, and has no limit of its own. So its
socket is replaced by one that a thread feeds, and that thread counts the bytes. TLS passes through unchanged.
"""

import os
import selectors
import socket
import threading
from contextlib import suppress

_CHUNK_BYTES = 2**18


class Meter:
    def __init__(self, descriptor: int, allowed_bytes: int) -> None:
        """`descriptor` is the socket of an idle connection, which is cut once it has received `allowed_bytes`."""
        self.received_bytes, self.allowed_bytes = 0, allowed_bytes
        server = socket.socket(fileno=os.dup(descriptor))
        server.settimeout(None)
        client, replacement = socket.socketpair()
        with replacement:
            replacement.setblocking(False)
            os.dup2(replacement.fileno(), descriptor, inheritable=False)
        threading.Thread(target=self._relay, args=(server, client), daemon=True).start()

    @property
    def is_exceeded(self) -> bool:
        return self.received_bytes > self.allowed_bytes

    def _relay(self, server: socket.socket, client: socket.socket) -> None:
        with server, client, selectors.PollSelector() as selector, suppress(OSError):
            selector.register(server, selectors.EVENT_READ, (server, client))
            selector.register(client, selectors.EVENT_READ, (client, server))
            while True:
                for key, _ in selector.select():
                    source, target = key.data
                    data = source.recv(_CHUNK_BYTES)
                    if source is server:
                        self.received_bytes += len(data)
                    if not data or self.is_exceeded:
                        return
                    target.sendall(data)

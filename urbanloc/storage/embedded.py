"""A workspace's own PostgreSQL server, started on demand and shared by every process that opens the workspace."""

import fcntl
import secrets
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

from urbanloc.errors import SetupError
from urbanloc.storage import keeper, programs
from urbanloc.storage.locks import locked

PACKAGES = ("postgresql 18.*", "postgis 3.6.*", "pgvector")
START_SECONDS = 300


class EmbeddedServer:
    """Keeps the server up until `close`. It stops by itself `idle_seconds` after its last client has left."""

    def __init__(self, folder: Path, idle_seconds: float) -> None:
        self._folder, self._idle_seconds = folder, idle_seconds
        self._held = ExitStack()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._held.enter_context(locked(folder / "clients.lock", fcntl.LOCK_SH))
        self._held.callback((folder / "clients.lock").touch)
        (folder / "clients.lock").touch()
        with locked(folder / "start.lock"):
            sockets = self._sockets() or self._start()
        password = (folder / "password").read_text()
        self.url = f"postgresql://{keeper.OWNER}:{password}@/postgres?host={quote(sockets)}&port=5432"

    def close(self) -> None:
        self._held.close()

    def _sockets(self) -> str | None:
        """The socket folder of the server, if it is up and ready."""
        try:
            _, _, _, port, folder, _, _, status = (self._folder / "data/postmaster.pid").read_text().splitlines()
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect(f"{folder}/.s.PGSQL.{port}")
        except (OSError, ValueError):
            return None
        return folder if status.strip() == "ready" else None

    def _start(self) -> str:
        prefix = programs.installed("postgis", PACKAGES)
        if not (self._folder / "data").exists():
            (self._folder / "password").touch(mode=0o600)
            (self._folder / "password").write_text(secrets.token_hex(24))
        log = self._folder / "server.log"
        with log.open("w") as output, (self._folder / "keeper.lock").open("a") as only_keeper:
            deadline = time.monotonic() + START_SECONDS
            process = None
            while time.monotonic() < deadline and (process is None or process.poll() is None):
                if sockets := self._sockets():
                    return sockets
                # The keeper inherits this lock. One left by an interrupted client may still be starting.
                if process is None and _try_lock(only_keeper.fileno()):
                    process = subprocess.Popen(
                        [sys.executable, "-IS", keeper.__file__, self._folder, prefix / "bin", str(self._idle_seconds)],
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        pass_fds=[only_keeper.fileno()],
                        start_new_session=True,
                    )
                time.sleep(0.01)
        cause = " ".join(log.read_text().splitlines()[-3:])
        raise SetupError(
            f"The embedded PostgreSQL did not start: {cause} (see {log}). Its programs, in {prefix}, must be "
            "readable by the user who runs it. Set URBANLOC_CACHE to move them, or URBANLOC_DATABASE_URL to use "
            "a server of your own."
        )


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

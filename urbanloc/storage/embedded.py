"""A workspace's own PostgreSQL server, started on demand and shared by every process that opens the workspace."""

import fcntl
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

from urbanloc.errors import SetupError
from urbanloc.storage import programs, supervisor
from urbanloc.storage.locks import locked

PACKAGES = ("postgresql 18.*", "postgis 3.6.*", "pgvector")
START_SECONDS = 300


class EmbeddedServer:
    """Keeps the server up until `close`. It stops by itself `idle_seconds` after its last client has left."""

    def __init__(self, folder: Path, idle_seconds: float) -> None:
        self._folder, self._idle_seconds = folder, idle_seconds
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as held:
            held.enter_context(locked(folder / "clients.lock", fcntl.LOCK_SH))
            held.callback(_mark_use, folder)
            _mark_use(folder)
            self.url = self._url()
            self._held: ExitStack | None = held.pop_all()

    def revive(self) -> str:
        """Start the server again if it has died. Returns its URL, which is as a rule the one that it had."""
        if self._held and (self._folder / "data").exists():
            self.url = self._url()
        return self.url

    def close(self) -> None:
        if self._held:
            self._held.close()
            self._held = None

    def _url(self) -> str:
        with locked(self._folder / "start.lock"):
            sockets = self._running()
        password = (self._folder / "password").read_text()
        return f"postgresql://{supervisor.OWNER}:{password}@/postgres?host={quote(sockets)}&port=5432"

    def _sockets(self) -> str | None:
        """The socket folder of the server, if it is up and ready."""
        try:
            _, _, _, port, folder, _, _, status = (self._folder / "data/postmaster.pid").read_text().splitlines()
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect(f"{folder}/.s.PGSQL.{port}")
        except (OSError, ValueError):
            return None
        return folder if status.strip() == "ready" else None

    def _running(self) -> str:
        """Waits for the server, starting it unless an earlier client has. Returns its socket folder."""
        log, deadline, process = self._folder / "server.log", time.monotonic() + START_SECONDS, None
        # The file keeps this name, because a server that an earlier version started holds it.
        with (self._folder / "keeper.lock").open("a") as only_server:
            while time.monotonic() < deadline and (process is None or process.poll() is None):
                if process is None and _try_lock(only_server.fileno()):
                    process = self._start(only_server.fileno(), log)
                    deadline = time.monotonic() + START_SECONDS
                elif sockets := self._sockets():
                    return sockets
                time.sleep(0.01)
        cause = " ".join(log.read_text(errors="replace").splitlines()[-3:])
        raise SetupError(
            f"The embedded PostgreSQL did not start: {cause} (see {log}). Its programs, in {programs.cache_folder()}, "
            "must be readable by the user who runs it. Set URBANLOC_CACHE to move them, or URBANLOC_DATABASE_URL to "
            "use a server of your own."
        )

    def _start(self, lock: int, log: Path) -> subprocess.Popen[bytes]:
        """The supervisor and every process of the server inherit `lock`, so it is free only when none is left."""
        # Left by a crash, or copied with the workspace: then it would lead to the original's server.
        (self._folder / "data/postmaster.pid").unlink(missing_ok=True)
        arguments = [self._folder, programs.installed("postgis", PACKAGES) / "bin", self._idle_seconds, lock]
        with log.open("w") as output:
            return subprocess.Popen(
                [sys.executable, "-IS", supervisor.__file__, *map(str, arguments)],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock],
                start_new_session=True,
            )


def _mark_use(folder: Path) -> None:
    with suppress(FileNotFoundError):  # The workspace was deleted while open.
        os.utime(folder / "clients.lock")


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

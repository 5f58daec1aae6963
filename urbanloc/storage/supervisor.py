"""The process that runs the embedded server, and stops it once no client has held its lock for a while.

Run as a script, with the standard library alone: `supervisor.py FOLDER PROGRAMS IDLE_SECONDS LOCK_DESCRIPTOR`.
"""

import fcntl
import hashlib
import os
import pwd
import resource
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

OWNER = "urbanloc"
MIN_PROCESS_BYTES = 2**31
"""Twice the largest value that PostgreSQL can hold."""


class Account:
    """Who runs PostgreSQL: the user, or in place of root, whom PostgreSQL refuses, the data's owner or `nobody`."""

    def __init__(self, data: Path, lock: int) -> None:
        self.ids: tuple[int, int] | None = None
        if os.geteuid() == 0:
            nobody, found = pwd.getpwnam("nobody"), data.stat() if data.exists() else None
            self.ids = (found.st_uid, found.st_gid) if found and found.st_uid else (nobody.pw_uid, nobody.pw_gid)
        self.descriptors = [lock]

    def lend(self, path: Path) -> str:
        """Hand over a file or folder. Returns a path to it that works even below a private home."""
        path.chmod(0o700)  # Copies and mounted volumes come with wider modes, which PostgreSQL refuses.
        if self.ids is None:
            return str(path)
        if path.stat().st_uid != self.ids[0]:
            for each in (*path.rglob("*"), path):
                os.lchown(each, *self.ids)
        if sys.platform != "linux":
            return str(path)
        self.descriptors.append(os.open(path, os.O_RDONLY))
        return f"/proc/self/fd/{self.descriptors[-1]}"

    def start(self, *command: str | Path) -> subprocess.Popen[bytes]:
        identity: dict[str, Any] = {"user": self.ids[0], "group": self.ids[1], "extra_groups": []} if self.ids else {}
        prefix = Path(command[0]).parent.parent
        environment = {"PATH": os.defpath, "LC_ALL": "C", "PROJ_DATA": str(prefix / "share/proj")}
        return subprocess.Popen(command, cwd="/", env=environment, pass_fds=self.descriptors, **identity)


def create_data(folder: Path, programs: Path, account: Account) -> None:
    fresh = folder / "data.new"
    (folder / "password").touch(mode=0o600)
    (folder / "password").write_text(secrets.token_hex(24))
    shutil.rmtree(fresh, ignore_errors=True)
    fresh.mkdir(mode=0o700)
    initdb = account.start(
        programs / "initdb",
        f"--pgdata={account.lend(fresh)}",
        f"--pwfile={account.lend(folder / 'password')}",
        f"--username={OWNER}",
        "--auth=scram-sha-256",
        "--encoding=UTF8",
        "--locale-provider=builtin",
        "--builtin-locale=C.UTF-8",
        "--no-instructions",
    )
    if initdb.wait():
        sys.exit("initdb failed")
    fresh.rename(folder / "data")


def wait_until_idle(server: subprocess.Popen[bytes], clients: Path, idle_seconds: float) -> None:
    """Returns holding the clients' lock, so that newcomers wait for the shutdown and then start afresh."""
    lock, last_held = os.open(clients, os.O_RDONLY), time.time()
    while os.fstat(lock).st_nlink:  # Until the workspace is deleted.
        try:
            server.wait(timeout=min(1.0, idle_seconds))
            return
        except subprocess.TimeoutExpired:
            pass
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            last_held = time.time()
            continue
        # Clients touch the lock, so one that came and went between two looks counts too.
        if time.time() - max(last_held, os.fstat(lock).st_mtime) >= idle_seconds:
            return
        fcntl.flock(lock, fcntl.LOCK_UN)


@contextmanager
def socket_folder(folder: Path, lock: int) -> Iterator[Path]:
    """It has the same name at each start, so that workers find a server that was started again.

    A copy of the workspace has another lock file, and so another name. A socket's path ends at 107 bytes, so the
    folder cannot be inside the workspace.
    """
    identity = f"{folder!a} {os.fstat(lock).st_dev} {os.fstat(lock).st_ino}"
    sockets = Path("/tmp", f"urbanloc-{hashlib.sha256(identity.encode()).hexdigest()[:16]}")
    shutil.rmtree(sockets, ignore_errors=True)
    try:
        sockets.mkdir(mode=0o700)
    except FileExistsError:  # Another user has taken the name.
        sockets = Path(tempfile.mkdtemp(prefix="urbanloc-", dir="/tmp"))
    try:
        yield sockets
    finally:
        shutil.rmtree(sockets, ignore_errors=True)


def limit_memory() -> None:
    """Each process of the server inherits this, so a greedy query fails alone. Shared buffers do not count."""
    if sys.platform == "linux":
        allowed = max(MIN_PROCESS_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 16)
        if resource.getrlimit(resource.RLIMIT_DATA)[0] not in range(allowed):
            resource.setrlimit(resource.RLIMIT_DATA, (allowed, allowed))


def supervise(folder: Path, programs: Path, idle_seconds: float, lock: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if not (folder / "data").exists():
        create_data(folder, programs, Account(folder / "data", lock))
    account = Account(folder / "data", lock)
    limit_memory()
    with socket_folder(folder, lock) as sockets:
        account.lend(sockets)
        server = account.start(
            programs / "postgres",
            f"-D{account.lend(folder / 'data')}",
            f"--unix_socket_directories={sockets}",
            "--listen_addresses=",
            "--timezone=UTC",
            "--work_mem=32MB",
            "--max_wal_size=4GB",
            "--random_page_cost=1.1",
            "--max_connections=300",
            "--jit=off",
        )
        try:
            wait_until_idle(server, folder / "clients.lock", idle_seconds)
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()


if __name__ == "__main__":
    supervise(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4]))

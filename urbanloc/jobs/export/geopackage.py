"""A GeoPackage holds many layers, so an export starts from a copy of the file that is there."""

import fcntl
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from urbanloc.jobs.export.drafts import put_in_place

_SQLITE_HEADER = b"SQLite format 3\0"
_BUSY_SECONDS = 10


@contextmanager
def updating(target: Path, draft: Path) -> Iterator[None]:
    """The block writes its layer into `draft`, which has the target's layers and then takes its place."""
    with ExitStack() as held:
        # Exports to one file take turns. The lock is on its folder, because the file itself is replaced.
        with suppress(OSError):  # Some network disks have no locks.
            held.callback(os.close, folder := os.open(target.parent, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
        if not _is_database(target):
            yield
            put_in_place(draft, target)
            return
        try:
            _copy(target, draft)
            yield
            with closing(sqlite3.connect(draft)) as database:
                database.execute("vacuum")  # The rows of a replaced layer would stay readable in its free pages.
            if target.with_name(f"{target.name}-wal").exists():
                _copy(draft, target)  # A program such as QGIS has it open, and its log would corrupt a new file.
            else:
                shutil.copymode(target, draft)
                put_in_place(draft, target)
        except sqlite3.Error as error:
            raise OSError(str(error)) from error


def _is_database(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    return False


def _copy(source: Path, target: Path) -> None:
    """In one transaction, with the edits that are still in the source's log."""

    def check(status: int, *_: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise OSError("another program is writing to it")

    with (
        closing(sqlite3.connect(source, _BUSY_SECONDS)) as reading,
        closing(sqlite3.connect(target, _BUSY_SECONDS)) as writing,
    ):
        reading.backup(writing, progress=check)

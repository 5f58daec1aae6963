"""Folders that the machine's other users cannot read: lasting ones, and scratch that no crash leaves behind."""

import fcntl
import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LOCK = "in-use"


def make_private(folder: Path, own_names: str) -> None:
    """Create a folder, or close an existing one to other users. `own_names` is a pattern for what we keep in it.

    If it holds anything else, as a home folder does, only our own entries are closed. One with the setgid bit is
    shared with its group on purpose, and is left as it is.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    mode = folder.stat().st_mode
    if not mode & 0o077 or mode & stat.S_ISGID:
        return
    entries = list(folder.iterdir())
    own = [entry for entry in entries if re.fullmatch(own_names, entry.name)]
    for path in [folder] if own == entries and not mode & stat.S_ISVTX else own:
        with suppress(OSError):  # It is someone else's, or on a disk that is read-only or has no modes.
            path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)


@contextmanager
def scratch_folder(prefix: str, parent: str | Path | None = None) -> Iterator[Path]:
    """A private folder that is removed however this process ends.

    A watching process removes it at once. If that dies too, as in a power cut, the next use of `prefix` there does.
    """
    parent = Path(parent or tempfile.gettempdir()).absolute()
    for lock in parent.glob(f"{prefix}????????/{_LOCK}"):
        with suppress(OSError), os.fdopen(os.open(lock, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "w") as abandoned:
            fcntl.flock(abandoned, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.parent)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    remover = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; rm -rf "$0"', folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        with (folder / "new").open("w") as held:
            with suppress(OSError):  # Some network disks have no locks.
                fcntl.flock(held, fcntl.LOCK_EX)
                (folder / "new").rename(folder / _LOCK)
            (folder / "d").mkdir()
            yield folder / "d"
    finally:
        remover.communicate(b"\n")

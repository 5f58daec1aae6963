"""Files are written beside their target and then moved into place, so that a failure leaves an older one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from urbanloc.errors import UrbanlocError, writing_to
from urbanloc.storage.folders import scratch_folder

_PROBE_BYTES = 2**20


@contextmanager
def folder_beside(target: Path) -> Iterator[Path]:
    """A temporary folder on the target's disk. A failure to write, inside the block too, names the target."""
    with writing_to(target), scratch_folder(".urbanloc-", target.parent) as folder:
        try:
            yield folder
        except Exception as error:
            if not isinstance(error, UrbanlocError) and not getattr(error, "errno", None):
                _check_space(folder)
            raise


def put_in_place(draft: Path, target: Path) -> None:
    """A folder's files join those that are there already."""
    for file in draft.iterdir() if draft.is_dir() else [draft]:
        with file.open("r+b") as written:
            os.fsync(written.fileno())  # A network disk may say only now that it is full.
    if draft.is_dir() and target.exists():
        shutil.copytree(draft, target, dirs_exist_ok=True, copy_function=shutil.move)
    else:
        draft.replace(target)


def _check_space(folder: Path) -> None:
    """GDAL, SQLite and lazrs do not pass on why a write failed. If the disk is full, this write raises that cause."""
    drafts = (path for path in folder.iterdir() if path.is_file())
    with max(drafts, key=lambda path: path.stat().st_size, default=folder / "probe").open("ab") as file:
        file.write(os.urandom(_PROBE_BYTES))

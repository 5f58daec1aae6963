"""Files that reach a job through the store. They keep their names, under `uploads/<id>/`, apart from the blobs."""

import re
import shutil
from collections.abc import Iterable
from typing import IO
from uuid import UUID

from urbanloc.errors import InputError, NotFoundError
from urbanloc.storage.stores import Stores

MAX_NAME_BYTES, MAX_PART_BYTES = 900, 250


def location(stores: Stores, upload: UUID | str) -> str:
    """A folder or an `s3://` prefix, which every runner reaches as it does the store."""
    return f"{stores.store_location.rstrip('/')}/uploads/{upload}"


def find(stores: Stores, upload: UUID) -> str:
    if not stores.db.value("jobs.has_upload", upload=upload):
        raise NotFoundError(f"There is no upload {upload}. One that no job uses is deleted after a day.")
    return location(stores, upload)


def add(stores: Stores, files: Iterable[tuple[str, IO[bytes]]]) -> UUID:
    upload: UUID = stores.db.value("jobs.add_upload")
    names: set[str] = set()
    try:
        for name, file in files:
            _check_name(name, names)
            stores.blobs.write(f"uploads/{upload}/{name}", file)
    except InputError:
        remove(stores, upload)
        raise
    return upload


def _check_name(name: str, taken: set[str]) -> None:
    """`taken` holds the earlier files, and their folders with a slash at the end."""
    parts = name.split("/")
    # A folder store writes a file under its name with `#1` added, and then renames it.
    is_plain = name.isprintable() and not {"", ".", ".."} & set(parts) and not re.search(r"\\|#\d+$", name)
    if not is_plain or len(name.encode()) > MAX_NAME_BYTES or max(len(p.encode()) for p in parts) > MAX_PART_BYTES:
        raise InputError(f"{name!r} cannot name an uploaded file. Use a relative path, such as flight/1.jpg.")
    folders = ["/".join(parts[:depth]) for depth in range(1, len(parts))]
    if taken & {name, f"{name}/", *folders}:
        raise InputError(f"The upload has two files or folders called {name!r}.")
    taken.update([name], (f"{folder}/" for folder in folders))


def remove(stores: Stores, upload: UUID) -> None:
    stores.blobs.delete(list(stores.blobs.keys(f"uploads/{upload}")))
    if "://" not in stores.store_location:
        shutil.rmtree(location(stores, upload), ignore_errors=True)  # Its empty folders.
    stores.db.execute("jobs.forget_upload", upload=upload)

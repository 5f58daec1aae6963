"""Immutable bytes, named by their content, in a folder or on S3. A blob is written before the row that names it."""

import hashlib
import io
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO

import numpy as np
import obstore.store
from obstore.exceptions import BaseError

from urbanloc.errors import NotFoundError, SetupError, UnavailableError
from urbanloc.storage import buckets
from urbanloc.storage.folders import make_private
from urbanloc.storage.originals import Original
from urbanloc.vision.arrays import Array

PATIENCE = timedelta(seconds=15)
"""How long a request is tried again. Jobs then wait for the store themselves, and say so."""
BACKUP_NAME = r"\d{8}T\d{6}\.\d{3}Z"
OWN_NAMES = rf"[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}|uploads|blobs|{BACKUP_NAME}"
"""What a store, or a place for backups, holds at its top."""
_CHUNK_BYTES = 2**24
_TIMEOUTS = {"connect_timeout": "5s", "read_timeout": "60s", "timeout": "600s"}


class BlobStore:
    def __init__(
        self,
        location: str,
        announce: Callable[..., None] = lambda *_: None,
        locate: Callable[[str], Original | None] = lambda _: None,
    ) -> None:
        """`announce` is given the keys of blobs before they are written. `locate` finds a photo used in place."""
        self.location, self._announce, self._locate = location, announce, locate
        self._folder = None if "://" in location else Path(location)
        self._store: obstore.store.ObjectStore
        if self._folder:
            with self._reaching():
                make_private(self._folder, OWN_NAMES)
                self._store = obstore.store.LocalStore(self._folder, automatic_cleanup=False)
        else:
            retries = {"max_retries": 6, "retry_timeout": PATIENCE}
            self._store = buckets.open_bucket(
                location, retry_config=retries, client_options={"allow_http": True, **_TIMEOUTS}
            )

    def put(self, prefix: str, data: bytes) -> str:
        """Store bytes under a region's prefix, and return their key."""
        return self.put_all(prefix, [data])[0]

    def put_all(self, prefix: str, blobs: Sequence[bytes]) -> list[str]:
        """Like `put`, with one announcement for them all."""
        if keys := [key_of(prefix, data) for data in blobs]:
            self._announce(*keys)
        for key, data in zip(keys, blobs, strict=True):
            self.write(key, data)
        return keys

    def write(self, key: str, data: bytes | IO[bytes]) -> None:
        """Under a key of the caller's choice, which is not collected. It appears whole or not at all."""
        with self._reaching():
            if self._folder and "/" in key and not self._folder.stat().st_mode & stat.S_ISGID:
                # The store's own folder stays open to others if it also holds files that are not ours.
                (self._folder / key.partition("/")[0]).mkdir(mode=0o700, exist_ok=True)
            self._store.put(key, data)

    def get(self, key: str) -> bytes:
        try:
            with self._reaching(key):
                return bytes(self._store.get(key).bytes())
        except NotFoundError:
            if (original := self._locate(key)) is None:
                raise
        return original.read(key.rpartition("/")[2])

    def get_range(self, key: str, start: int, length: int) -> bytes:
        with self._reaching(key):
            return bytes(self._store.get_range(key, start=start, length=length))

    def download(self, key: str, file: IO[bytes]) -> None:
        """Append a blob of any size to a file, in constant memory."""
        with self._reaching(key):
            size = self._store.head(key)["size"]
        for start in range(0, size, _CHUNK_BYTES):
            file.write(self.get_range(key, start, min(_CHUNK_BYTES, size - start)))

    def has(self, key: str) -> bool:
        with self._reaching(), suppress(FileNotFoundError):
            return bool(self._store.head(key))
        return False

    def keys(self, prefix: str) -> Iterator[str]:
        store = self._store
        with self._reaching():
            if isinstance(store, obstore.store.S3Store):
                yield from (entry["path"] for entry in buckets.objects(store, prefix))
            else:
                yield from (entry["path"] for page in store.list(prefix) for entry in page)

    def folders(self) -> list[str]:
        with self._reaching():
            return list(self._store.list_with_delimiter()["common_prefixes"])

    def delete(self, keys: Sequence[str]) -> None:
        """Keys that are not there are no error."""
        with self._reaching():
            if self._folder is None:
                self._store.delete(keys)
                return
            for key in keys:
                for name in (key, f"{key}#1"):  # The second is what a writer that was killed leaves.
                    (self._folder / name).unlink(missing_ok=True)

    @contextmanager
    def _reaching(self, key: str | None = None) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            cause = buckets.cause(error)
            if key and isinstance(error, FileNotFoundError) and "NoSuchBucket" not in cause:
                raise NotFoundError(f"The store {self.location} lacks {key}. Check URBANLOC_STORE.") from None
            if not self._folder and buckets.is_outage(error):
                raise UnavailableError(f"The store {self.location} does not answer: {cause}.") from None
            raise SetupError(f"Cannot use the store {self.location}: {cause}. Check URBANLOC_STORE.") from None


def key_of(prefix: str, data: bytes) -> str:
    return key_of_digest(prefix, hashlib.sha256(data).hexdigest())


def key_of_digest(prefix: str, sha256: str) -> str:
    return f"{prefix}/{sha256[:2]}/{sha256}"


def pack(arrays: Mapping[str, Array], compress: bool = False) -> bytes:
    """Named arrays as an `.npz` file, whose bytes depend on the arrays alone."""
    buffer = io.BytesIO()
    (np.savez_compressed if compress else np.savez)(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(data: bytes) -> dict[str, Array]:
    return dict(np.load(io.BytesIO(data)))

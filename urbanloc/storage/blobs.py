"""Immutable bytes, named by their content, in a folder or on S3. A blob is written before the row that names it."""

import hashlib
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import obstore.store

from urbanloc.errors import SetupError
from urbanloc.vision.arrays import Array


class BlobStore:
    def __init__(self, location: str) -> None:
        self.location = location
        self._store: obstore.store.ObjectStore
        try:
            if "://" in location:
                self._store = obstore.store.from_url(location)
            else:
                self._store = obstore.store.LocalStore(Path(location), mkdir=True, automatic_cleanup=False)
        except Exception as error:
            raise SetupError(f"Cannot open the store {location}: {error}. Check URBANLOC_STORE.") from error

    def put(self, prefix: str, data: bytes) -> str:
        """Store bytes under a region's prefix, and return their key."""
        digest = hashlib.sha256(data).hexdigest()
        key = f"{prefix}/{digest[:2]}/{digest}"
        self._store.put(key, data)
        return key

    def get(self, key: str) -> bytes:
        return bytes(self._store.get(key).bytes())

    def keys(self, prefix: str) -> Iterator[list[str]]:
        for page in self._store.list(prefix, chunk_size=5000):
            yield [entry["path"] for entry in page]

    def delete(self, keys: Sequence[str]) -> None:
        with suppress(FileNotFoundError):
            self._store.delete(keys)


def pack(arrays: Mapping[str, Array]) -> bytes:
    """Named arrays as an `.npz` file, whose bytes depend on the arrays alone."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(data: bytes) -> dict[str, Array]:
    return dict(np.load(io.BytesIO(data)))

"""One file on a disk or on S3, and the ways to read it."""

import hashlib
import io
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol, Self

from urbanloc.errors import InputError, SetupError, UrbanlocError
from urbanloc.storage import buckets
from urbanloc.storage.programs import cache_folder

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

S3 = "s3://"
REQUEST_BYTES = 2**20


class UnreadableError(InputError):
    """One file cannot be read, through no fault of its content. A later try may succeed."""


class BucketError(UrbanlocError):
    """A source's bucket does not answer, so its other files are not worth trying."""


def too_large(max_bytes: int) -> InputError:
    return InputError(f"it is larger than the limit of {max_bytes >> 20} MB")


def resolved(path: str | os.PathLike[str]) -> str:
    """The one spelling of a path or an `s3://` address, even after `Path` has dropped one of its slashes."""
    if in_bucket := re.fullmatch(r"s3:/+(.*?)/*", os.fspath(path), re.IGNORECASE):
        return S3 + in_bucket[1]
    if re.match(r"[a-z][a-z\d+]+:/", os.fspath(path)) and not Path(path).exists():
        raise InputError(f"{path} is neither a path nor an s3:// address. Download it first.")
    return str(Path(path).expanduser().resolve())


@dataclass(frozen=True, slots=True)
class Stored:
    url: str
    """A path, or `s3://bucket/key`."""
    size: int
    stamp: str
    """Changes when the file is written."""
    touched: int = 0
    """On a disk, changes even when a program writes the file and puts its date back."""
    saved_at: float = field(default=math.inf, compare=False, repr=False)
    """Its date, in seconds since 1970."""

    def __str__(self) -> str:
        return self.url

    def __reduce__(self) -> tuple[Any, ...]:
        """A listing is pickled file by file, and a dataclass's own way takes several times as long."""
        return Stored, (self.url, self.size, self.stamp, self.touched, self.saved_at)

    @classmethod
    def at(cls, url: str | Path) -> Self:
        """A file that is not there gets no stamp, and reading it says why."""
        url = str(url)
        try:
            if not url.startswith(S3):
                return cls.on_disk(url, Path(url).stat())
            with bucket_of(url) as (bucket, key):
                return cls.in_bucket(url, bucket.head(key))
        except (OSError, UnreadableError):
            return cls(url, 0, "")

    @classmethod
    def on_disk(cls, path: str, status: os.stat_result) -> Self:
        return cls(path, status.st_size, f"{status.st_size}:{status.st_mtime_ns}", status.st_ctime_ns, status.st_mtime)

    @classmethod
    def in_bucket(cls, url: str, meta: "ObjectMeta") -> Self:
        return cls(url, meta["size"], meta["e_tag"] or str(meta["last_modified"]), 0, meta["last_modified"].timestamp())

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def is_remote(self) -> bool:
        return self.url.startswith(S3)

    def read(self, max_bytes: int) -> bytes:
        if self.size > max_bytes:
            raise too_large(max_bytes)
        with self.open() as file:
            return file.read(self.size or max_bytes)  # A pipe has no size.

    def read_with_version(self, max_bytes: int) -> tuple[bytes, str | None]:
        """For an object on S3. It has a version if its bucket keeps them."""
        if self.size > max_bytes:
            raise too_large(max_bytes)
        with bucket_of(self.url) as (bucket, key):
            meta = (answer := bucket.get(key)).meta
            self._check_unchanged(meta)
            return bytes(answer.bytes()), None if meta["version"] == "null" else meta["version"]

    def _check_unchanged(self, meta: "ObjectMeta") -> None:
        if Stored.in_bucket(self.url, meta).stamp.strip('"') != self.stamp.strip('"'):
            raise UnreadableError("it was replaced while it was being read")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.is_remote:
            ranges = _Ranges(self)
            try:
                yield io.BufferedReader(ranges, REQUEST_BYTES)
            finally:
                if ranges.failure:
                    raise ranges.failure from None
            return
        try:
            with Path(self.url).open("rb") as file:
                yield file
        except OSError as error:
            if error.errno is None:  # Decoders raise these for bad content.
                raise
            raise UnreadableError(f"it cannot be read ({error.strerror})") from None

    def download(self, target: Path) -> None:
        with self.open() as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy, 16 * REQUEST_BYTES)

    def cached(self) -> Path:
        """A lasting local copy, for a small file that many tasks read."""
        if not self.is_remote:
            return Path(self.url)
        path = cache_folder() / "files" / hashlib.sha256(self.stamp.encode()).hexdigest()[:16] / self.name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                self.download(partial := Path(folder, self.name))
                partial.replace(path)
        return path


class Readable(Protocol):
    def read(self, max_bytes: int) -> bytes: ...


def read_whole(file: Readable | Path, max_bytes: int) -> bytes:
    """With errors that name the file."""
    try:
        return (Stored.at(file) if isinstance(file, Path) else file).read(max_bytes)
    except InputError as error:
        raise type(error)(f"{file}: {str(error).rstrip('.')}.") from None


class _Ranges(io.RawIOBase):
    """A failed request looks like the end of the file, since libraries in C lose or disguise an exception."""

    def __init__(self, file: Stored) -> None:
        self._file, self._position = file, 0
        self.failure: UrbanlocError | None = None
        if not file.stamp:
            self.failure = UnreadableError("it cannot be read (there is no such object)")

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._file.size)
        if start >= end or self.failure:
            return 0
        try:
            with bucket_of(self._file.url) as (bucket, key):
                answer = bucket.get(key, options={"range": (start, end)})
                self._file._check_unchanged(answer.meta)
                buffer[: end - start] = memoryview(answer.bytes())
        except UrbanlocError as error:
            self.failure = error
            return 0
        self._position = end
        return end - start


@contextmanager
def bucket_of(url: str) -> Iterator[tuple["S3Store", str]]:
    """The bucket and the key. What goes wrong with them becomes an error of ours."""
    from obstore.exceptions import BaseError, PermissionDeniedError

    try:
        bucket, key = buckets.split(url)
    except SetupError as error:
        raise BucketError(str(error)) from None
    try:
        yield bucket, key
    except (FileNotFoundError, PermissionDeniedError) as error:
        raise UnreadableError(f"it cannot be read ({buckets.cause(error)})") from None
    except (BaseError, ValueError) as error:
        advice = "Check the address, AWS_ENDPOINT_URL, AWS_REGION and the credentials."
        raise BucketError(f"Cannot read {url}: {buckets.cause(error)}. {advice}") from None

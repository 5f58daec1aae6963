"""Reads the photos that are used in place, from the user's own bucket. Nothing here writes or deletes."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from obstore.exceptions import BaseError
from obstore.store import S3Store

from urbanloc.errors import NotFoundError, SetupError, UnavailableError
from urbanloc.storage import buckets

if TYPE_CHECKING:
    from obstore import GetOptions


class Original(NamedTuple):
    url: str
    version: str | None
    """The one that was ingested, if the bucket keeps versions."""

    def read(self, sha256: str) -> bytes:
        """Returns the bytes with this hash, and never others. Older versions need a permission, so they come last."""
        choices: list[GetOptions] = [{}, {"version": self.version}] if self.version else [{}]
        for options in choices:
            with suppress(NotFoundError), self._reaching() as (bucket, key):
                if hashlib.sha256(data := bytes(bucket.get(key, options=options).bytes())).hexdigest() == sha256:
                    return data
        raise NotFoundError(
            f"The photo {self.url} is used in place, and was deleted or replaced. Put it back, or refresh its region."
        )

    def is_kept_as_version(self) -> bool:
        with suppress(NotFoundError), self._reaching() as (bucket, key):
            return bool(self.version and bucket.get(key, options={"version": self.version, "head": True}).meta)
        return False

    @contextmanager
    def _reaching(self) -> Iterator[tuple[S3Store, str]]:
        try:
            yield buckets.split(self.url)
        except (BaseError, OSError) as error:
            cause = buckets.cause(error)
            if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in cause:
                raise NotFoundError(self.url) from None
            if buckets.is_outage(error):
                raise UnavailableError(f"The bucket of {self.url} does not answer: {cause}.") from None
            raise SetupError(
                f"Cannot read {self.url}, which is used in place: {cause}. Every node needs credentials for it."
            ) from None

"""The one way to S3, for the blob store and for sources. GDAL and PDAL never speak to it themselves."""

import os
import re
from collections.abc import Iterator
from datetime import timedelta
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any

from urbanloc.errors import SetupError

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

_CREDENTIALS = [
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"),
]
_RETRIES = {"max_retries": 6, "retry_timeout": timedelta(seconds=30)}
_REFUSAL = re.compile(r"status code: (?!408|429)[34]\d\d|redirect", re.IGNORECASE)


def open_bucket(url: str, **options: Any) -> "S3Store":
    """The objects under `s3://bucket/prefix`. `options` are those of `obstore.store.S3Store`.

    With no credentials, obstore would ask the cloud's metadata address for some. That is done only on request.
    """
    from obstore.store import S3Store

    scheme, _, rest = url.partition("://")
    bucket, _, prefix = rest.partition("/")
    if scheme != "s3" or not bucket:
        raise SetupError(f"{url} is not an address of the form s3://bucket/prefix.")
    has_keys = any(all(map(os.environ.get, names)) for names in _CREDENTIALS)
    unsigned = _is_on("AWS_SKIP_SIGNATURE") or _is_on("AWS_NO_SIGN_REQUEST")
    if not (has_keys or unsigned or _is_on("URBANLOC_INSTANCE_CREDENTIALS")):
        raise SetupError(
            f"There are no credentials for {url}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_NO_SIGN_REQUEST=1 for a public bucket, or URBANLOC_INSTANCE_CREDENTIALS=1 to use this machine's role."
        )
    # Plain HTTP is used only where the user's endpoint says so.
    defaults: dict[str, Any] = {"retry_config": _RETRIES, "client_options": {"allow_http": True}}
    try:
        return S3Store(bucket, prefix=prefix.strip("/") or None, skip_signature=unsigned, **defaults | options)
    except Exception as error:
        raise SetupError(f"Cannot open {url}: {cause(error)}.") from error


def split(url: str) -> tuple["S3Store", str]:
    """The bucket and the key of `s3://bucket/key`. A bucket stays open for as long as its settings stay the same."""
    name, _, key = url.removeprefix("s3://").partition("/")
    settings = frozenset(item for item in os.environ.items() if item[0].startswith(("AWS_", "URBANLOC_")))
    return _opened(name, settings), key


@lru_cache(16)
def _opened(name: str, settings: object) -> "S3Store":
    return open_bucket(f"s3://{name}")


def objects(bucket: "S3Store", prefix: str | None = None) -> Iterator["ObjectMeta"]:
    """SeaweedFS calls a listing whole when a page ends where a folder does, so it is asked for what follows."""
    last, offset = None, None
    while True:
        for meta in chain.from_iterable(bucket.list(prefix, offset=offset)):
            yield meta
            last = meta["path"]
        if last == offset:
            return
        offset = last


def cause(error: Exception) -> str:
    """One of obstore's errors in a line, without its debugging dump."""
    text = str(error).partition("\n\nDebug source")[0]
    answer = re.search(r"<Code>(.*?)</Code>.*?<Message>(.*?)</Message>", text, re.DOTALL)
    return (f"{answer[1]}: {answer[2]}" if answer else " ".join(text.split())).rstrip(".")


def is_outage(error: Exception) -> bool:
    """Whether the server failed to answer, and did not refuse."""
    from obstore.exceptions import GenericError

    return isinstance(error, GenericError) and not _REFUSAL.search(str(error))


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")

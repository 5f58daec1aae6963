"""JSON, whole or as a stream."""

import codecs
import json
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import ijson

from urbanloc.errors import InputError
from urbanloc.ingest.files import Opener
from urbanloc.ingest.stored import Stored, read_whole


class JsonError(InputError):
    """A stream is not JSON from some point on."""


def read_json(file: Stored, max_bytes: int) -> Any:
    data = read_whole(file, max_bytes)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON in UTF-8: {error}.") from None


def stream_json(open_file: Opener, parse: Callable[..., Iterator[Any]], prefix: str) -> Iterator[Any]:
    """What one of ijson's functions finds under a prefix. Errors do not name the file."""
    with open_file() as file:
        try:
            # With a `readinto` to call, ijson would go around the decoder.
            text = SimpleNamespace(read=codecs.EncodedFile(file, "utf-8", "utf-8-sig").read)
            yield from parse(text, prefix, use_float=True, multiple_values=True)
        except (ijson.JSONError, UnicodeError) as error:
            cause = str(error).splitlines()[0]
            raise JsonError(f"it is not valid JSON in UTF-8 ({cause}). Save it so, or get it again.") from None

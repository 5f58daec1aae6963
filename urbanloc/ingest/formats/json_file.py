"""JSON as a stream."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import IO, Any

import ijson

from urbanloc.errors import InputError
from urbanloc.ingest.files import Opener
from urbanloc.ingest.stored import Stored, UnreadableError

BLOCK_CHARACTERS = 2**20
MAX_ELEMENT_CHARACTERS = 2**26
"""Far more than the mask of the largest photo takes."""

_NOT_SPACE = re.compile(r"[^ \t\n\r]")
_NUMBER_CHARACTERS = 64
"""A value that ends this near the end of the buffer may be a number that goes on."""

Element = tuple[Any, str]
"""A value, and its text."""


class JsonError(InputError):
    """A stream is not JSON from some point on."""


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


def stream_arrays(file: Stored) -> Iterator[tuple[str, Iterator[Element]]]:
    """Yields the name and the elements of each array in a top-level object.

    Unlike ijson, it takes all that Python's own `json` writes and reads, such as NaN and half of a surrogate pair.
    """
    try:
        with file.open() as stream:
            encoding = json.detect_encoding(stream.read(4))
            stream.seek(0)
            yield from _Scanner(str(file), io.TextIOWrapper(stream, encoding, "surrogatepass", "")).arrays()
    except UnreadableError as error:
        raise UnreadableError(f"{file}: {error}.") from None


class _Scanner:
    """Steps through the outer brackets, and leaves each value inside them to `json`."""

    def __init__(self, name: str, stream: IO[str]) -> None:
        self._name, self._stream, self._decode = name, stream, json.JSONDecoder().raw_decode
        self._text, self._position, self._line = "", 0, 1

    def arrays(self) -> Iterator[tuple[str, Iterator[Element]]]:
        if self._peek() == "[":
            return
        for _ in self._members("{", "}"):
            name = self._value()[0]
            self._take(":")
            if self._peek() != "[":
                self._value()
                continue
            yield name, (elements := (self._value() for _ in self._members("[", "]")))
            for _ in elements:  # The caller may not have wanted them.
                pass
        if self._peek():
            raise self._error("Extra data", self._position)

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member, for the caller to read it."""
        self._take(opening)
        if self._peek() == closing:
            self._take(closing)
            return
        yield
        while self._take(f",{closing}") == ",":
            yield

    def _peek(self) -> str:
        """Skips white space. Returns the next character, or none at the end."""
        while True:
            found = _NOT_SPACE.search(self._text, self._position)
            self._position = found.start() if found else len(self._text)
            if found or not self._read_more():
                return found[0] if found else ""

    def _take(self, allowed: str) -> str:
        if not (character := self._peek()) or character not in allowed:
            raise self._error(f"Expecting {' or '.join(map(repr, allowed))}", self._position)
        self._position += 1
        return character

    def _value(self) -> Element:
        self._peek()
        while True:
            try:
                value, end = self._decode(self._text, self._position)
            except (ValueError, RecursionError) as error:
                cause, position = getattr(error, "msg", error), getattr(error, "pos", self._position)
                if len(self._text) - self._position > MAX_ELEMENT_CHARACTERS:
                    raise self._error(
                        f"{cause}, or a value past the limit of {MAX_ELEMENT_CHARACTERS >> 20} MB", position
                    ) from None
                if not self._read_more():
                    raise self._error(cause, position) from None
            else:
                if end + _NUMBER_CHARACTERS < len(self._text) or not self._read_more():
                    text, self._position = self._text[self._position : end], end
                    return value, text

    def _read_more(self) -> bool:
        try:
            more = self._stream.read(max(BLOCK_CHARACTERS, len(self._text) - self._position))
        except UnicodeError as error:
            raise JsonError(f"{self._name} is not valid JSON in UTF-8: {error}.") from None
        if more:
            self._line += self._text.count("\n", 0, self._position)
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(more)

    def _error(self, cause: object, position: int) -> JsonError:
        line = self._line + self._text.count("\n", 0, position)
        return JsonError(f"{self._name} is not valid JSON in UTF-8: {cause}, in line {line}.")

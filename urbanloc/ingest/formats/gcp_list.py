"""OpenDroneMap's `gcp_list.txt`: a CRS, and then a line `x y z column row photo [name]` for each mark."""

import csv
import math
import re
import unicodedata
from typing import NamedTuple

import pyproj

from urbanloc.errors import InputError
from urbanloc.ingest.formats.text import decoded

_UTM = re.compile(r"WGS ?84\W+UTM\W+(?:zone )?(\d{1,2}) ?([NS])", re.IGNORECASE)
_PHOTO = re.compile(r"(.*?\.(?:jpe?g|png|tiff?|heic|heif|webp|avif))(?:\s+|$)(.*)", re.IGNORECASE)
_MARK = re.compile(r"[+\-\N{MINUS SIGN}]?[\d.]+\S*(?:[\s,;|]+\S+){2}|[-\d.]+\"?[,;|]")
_NO_HEIGHT = {"nan", "na", "n/a", "null", "none", "-", ""}
_FORM = "A mark's line is: x y z column row photo name"


class Mark(NamedTuple):
    line: int
    position: tuple[float, float, float | None]
    pixel: tuple[float, float]
    photo: str
    name: str
    """Empty if it has none."""


def read_gcp_list(data: bytes) -> tuple[pyproj.CRS | None, list[Mark]]:
    """Returns the CRS, unless no line above the marks names one, and the marks. Errors do not name the file."""
    if (text := decoded(data)) is None or "\0" in str(text):
        raise InputError("it is not text. Save it in UTF-8.")
    crs, marks = None, list[Mark]()
    for number, line in enumerate(unicodedata.normalize("NFC", str(text)).splitlines(), 1):
        if not (plain := line.strip(' \t,;"\ufeff\xa0\x1a')) or plain.startswith("#"):
            continue
        if _MARK.match(plain):
            marks.append(_mark(number, line.strip(" \ufeff\xa0")))
        elif marks:
            raise InputError(f"line {number} is no mark. {_FORM}. Keep a file for each CRS.")
        else:
            crs = crs or _crs(plain)
    if not marks:
        raise InputError(f"it has no marks. {_FORM}.")
    return crs, marks


def _crs(line: str) -> pyproj.CRS | None:
    if utm := _UTM.fullmatch(line):
        line = f"EPSG:{(32600 if utm[2] in 'Nn' else 32700) + int(utm[1])}"
    # PROJ would take a title for the name of some CRS that it resembles.
    if not re.match(r"\+?proj=|\+init=|\w+: ?:?\d|urn:|\w+\[|\d+$|WGS ?84$", line, re.IGNORECASE):
        return None
    try:
        return pyproj.CRS.from_user_input(re.sub(r"\s+", " ", line).replace(": ", ":").removeprefix("+init="))
    except pyproj.exceptions.CRSError:
        raise InputError(f"its first line, {line[:80]!r}, is no known CRS. Write one such as EPSG:25832.") from None


def _mark(number: int, line: str) -> Mark:
    splits = (next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)) for delimiter in "\t;|,")
    cells = next((cells for cells in splits if len(cells) >= 6 and len("".join(cells[:2]).split()) == 1), None)
    if cells is None:
        cells = line.split(maxsplit=5)
        if len(cells) == 6:  # The name of a photo may have spaces.
            named = _PHOTO.fullmatch(rest := cells.pop().replace('"', "").strip())
            cells += [named[1], *named[2].split()] if named else rest.split()
    cells = [cell.strip() for cell in cells]
    if len(cells) < 6 or not cells[5]:
        raise InputError(f"line {number} has too few fields. {_FORM}.")
    x, y, column, row = (_number(number, cells[index]) for index in (0, 1, 3, 4))
    z = None if cells[2].casefold() in _NO_HEIGHT else _number(number, cells[2])
    return Mark(number, (x, y, z), (column, row), cells[5], "".join(cells[6:7]))


def _number(line: int, text: str) -> float:
    try:
        value = float(text.replace("\N{MINUS SIGN}", "-").replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"line {line}: {text!r} is not a number. {_FORM}.")
    return value

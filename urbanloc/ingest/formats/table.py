"""Tables as people and spreadsheets save them: any delimiter, a title above the header, local numbers and dates."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import islice
from pathlib import Path

import dateutil.parser
import dateutil.tz

from urbanloc.errors import InputError
from urbanloc.ingest.formats.text import decoded
from urbanloc.ingest.stored import Readable, read_whole

MAX_BYTES = 2**30
HEADER_WITHIN_ROWS = 30
_EMPTY = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_UNITS = "m|metres|meters|deg|degrees|°"
_TOTALS = {"total", "totals", "sum", "summe", "gesamt"}
_HEMISPHERES = {"lon": ("", "E", "W"), "lat": ("", "N", "S")}
_SEXAGESIMAL = re.compile(
    r"(?=.*[°NSEW])(?:(?P<before>[NSEW]) ?)?(?P<minus>-)?(?P<d>\d{1,3}(?:[.,]\d+)?) ?°?"
    r"(?:(?<=[° ]) ?(?P<m>\d{1,2}(?:[.,]\d+)?) ?['\u2032\u2019]?"
    r"(?:(?<!\d) ?(?P<s>\d{1,2}(?:[.,]\d+)?) ?[\"'\u2032\u201d]*)?)? ?(?P<after>[NSEW])?",
    re.IGNORECASE,
)
_NUMERIC_DATE = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{2})\b")


class NumberCell(str):
    """A workbook's cell that holds a number, so that its point is surely a decimal mark."""


@dataclass
class Record:
    """One row, by column name in lower case with underscores. Its errors name the file, the line and the value."""

    table: "Table"
    line: int
    cells: dict[str, str]

    @property
    def where(self) -> str:
        return f"{self.table.path}, {self.table.row_word} {self.line}"

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")

    def text(self, column: str) -> str | None:
        return self.cells.get(column) or None

    def number(self, column: str, low: float = -math.inf, high: float = math.inf) -> float | None:
        text = self.cells.get(column, "")
        if text.casefold() in _EMPTY:
            return None
        is_in_doubt = self.table.has_decimal_commas and not isinstance(text, NumberCell)
        if is_in_doubt and re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", text):
            raise self.error(f"{column} is {text}, whose point may mark decimals or thousands; write it with neither")
        value = self._parse_number(column, text)
        if not low <= value <= high:
            raise self.error(f"{column} is {text}, outside {low:g} to {high:g}")
        return value

    def numbers(self, column: str) -> list[float]:
        """A list separated by spaces, or by commas where those are not decimal marks."""
        text = self.cells.get(column, "").strip("[]() ")
        separator = r"[\s,]+" if "." in text or " " not in text else r",?\s+"
        return [self._parse_number(column, part) for part in re.split(separator, text) if part]

    def _parse_number(self, column: str, text: str) -> float:
        plain = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
        if column in _HEMISPHERES and (angle := _SEXAGESIMAL.fullmatch(plain)):
            return self._angle(column, text, angle)
        plain = re.sub(rf"\s*({_UNITS})$|(?<=\d)[\s'\N{{RIGHT SINGLE QUOTATION MARK}}](?=\d{{3}}\b)", "", plain)
        if "," in plain and "." in plain:
            plain = plain.replace("," if plain.rindex(",") < plain.rindex(".") else ".", "")
        elif re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", plain) and self.table.has_decimal_points:
            raise self.error(f"{column} is {text}, whose comma may mark decimals or thousands; write it with neither")
        try:
            value = float(plain.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} is {text!r}, which is not a number")
        return value

    def _angle(self, column: str, text: str, parts: re.Match[str]) -> float:
        degrees, minutes, seconds = (float((parts[name] or "0").replace(",", ".")) for name in ("d", "m", "s"))
        side = (parts["before"] or parts["after"] or "").upper()
        if max(minutes, seconds) >= 60 or side not in _HEMISPHERES[column] or (side and parts["minus"]):
            raise self.error(f"{column} is {text!r}, which is no such angle; write it in decimal degrees")
        return (degrees + minutes / 60 + seconds / 3600) * (-1 if parts["minus"] or side in ("W", "S") else 1)

    def time(self, column: str, day_column: str | None = None) -> datetime | None:
        """A time without a zone is taken as UTC. A long whole number counts seconds or milliseconds since 1970."""
        text = self.cells.get(column, "")
        if text.casefold() in _EMPTY:
            return None
        if day_column and (day := self.text(day_column)) and day not in text:
            text, column = f"{day} {text}", day_column
        if re.fullmatch(r"\d{9,10}(\.\d+)?|\d{13}", text):
            return datetime.fromtimestamp(float(text) / (1000 if float(text) > 1e11 else 1), UTC)
        with suppress(ValueError):
            time = datetime.fromisoformat(text)
            return time if time.tzinfo else time.replace(tzinfo=UTC)
        day_first = False
        if (date := _NUMERIC_DATE.match(text)) and int(date[1]) != int(date[3]):
            orders = {True} if date[2] == "." else self.table.date_orders(column)
            if len(orders) != 1:
                raise self.error(f"{column} is {text}, where the day or the month may come first; write YYYY-MM-DD")
            (day_first,) = orders
        try:
            spelled = re.sub(r"^(\d{4}):(\d\d):(\d\d)", r"\1-\2-\3", text)
            spelled = re.sub(r"(UTC|GMT)(?=[+-])", "", spelled)  # dateutil would take UTC+2 as two hours behind.
            time, other = (
                dateutil.parser.parse(spelled, dayfirst=day_first, default=datetime(year, 1, 1), tzinfos=self._zone)
                for year in (1, 2)
            )
        except (ValueError, OverflowError):
            raise self.error(f"{column} is {text!r}, which is not a date; write YYYY-MM-DD HH:MM:SS") from None
        if time != other:
            raise self.error(f"{column} is {text!r}, which has no year; write YYYY-MM-DD HH:MM:SS")
        return time

    def _zone(self, name: str | None, offset_s: int | None) -> tzinfo:
        if name and offset_s is None:
            raise self.error(f"the time zone {name} has several meanings; write its offset, such as +02:00")
        return dateutil.tz.tzoffset(None, offset_s or 0)


class Table:
    """A delimited text file. Its header is the first row that has one of the `expected` columns."""

    row_word = "line"

    def __init__(
        self,
        path: Readable | Path,
        expected: Collection[str],
        aliases: Mapping[str, str] | None = None,
        nfc: bool = True,
    ) -> None:
        """Without `nfc`, text keeps its Unicode form, by which two file names may differ."""
        self.path: object = path
        self._aliases = aliases or {}
        text = unicodedata.normalize("NFC", _read_text(path)) if nfc else _read_text(path)
        # The last line is empty, unless an open quote swallows it.
        self._text = io.StringIO(text + "\n\n\n", newline=None).read()
        self._last_line = self._text.count("\n")
        self._last_row = self._text.rstrip(",;|\t\n ").count("\n") + 1
        self._date_orders: dict[str, set[bool]] = {}
        headers = [header for delimiter in ",;\t|" if (header := self._find_header(delimiter, expected))]
        if not headers:
            raise InputError(f"{path} has no header row with a column {' or '.join(map(repr, expected))}.")
        self._adopt(max(headers, key=lambda header: len(header[0])))

    def _adopt(self, header: tuple[list[str], str, int]) -> None:
        self.columns, self._delimiter, self._header_line = header
        check_distinct(self.path, self.columns)
        cells = [cell for _, row in islice(self._rows(self._delimiter), 1000) for cell in row]
        self.has_decimal_points = any(re.fullmatch(r"[+-]?\d+\.\d+", cell) for cell in cells)
        self.has_decimal_commas = any(re.fullmatch(r"[+-]?\d+,(\d{1,2}|\d{4,})", cell) for cell in cells)

    def __iter__(self) -> Iterator[Record]:
        previous = 0
        for line, row in self._rows(self._delimiter):
            if line == self._last_line and row:
                raise InputError(f"{self.path}, line {previous + 1}: a quote is opened and never closed")
            previous = line
            if line <= self._header_line or not any(row) or [self._column(cell) for cell in row] == self.columns:
                continue
            if _is_units(row) or (line >= self._last_row and row[0].casefold().rstrip(":") in _TOTALS):
                continue
            record = Record(self, line, dict(zip(self.columns, row, strict=False)))
            if any(row[len(self.columns) :]):
                raise record.error(f"more cells than the header has; put quotes around any with {self._delimiter!r}")
            yield record

    def date_orders(self, column: str) -> set[bool]:
        """Whether the day comes first, according to each date of the column that can be read only one way."""
        if column not in self._date_orders:
            dates = (_NUMERIC_DATE.match(record.cells.get(column, "")) for record in self)
            self._date_orders[column] = {int(d[1]) > 12 for d in dates if d and max(int(d[1]), int(d[3])) > 12}
        return self._date_orders[column]

    def _column(self, cell: str) -> str:
        name = column_name(cell.lstrip("# "))
        return self._aliases.get(name, name)

    def _rows(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(self._text), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                yield reader.line_num, [cell.strip() for cell in row]
        except csv.Error as error:
            raise InputError(f"{self.path}, line {reader.line_num}: {error}; is a quote left open?") from None

    def _find_header(self, delimiter: str, expected: Collection[str]) -> tuple[list[str], str, int] | None:
        for line, row in islice(self._rows(delimiter), HEADER_WITHIN_ROWS):
            columns = [self._column(cell) for cell in row]
            if any(name in columns for name in expected):
                return columns, delimiter, line
        return None


def column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().casefold())


def check_distinct(file: object, columns: list[str]) -> None:
    if twice := {name for name in columns if name and columns.count(name) > 1}:
        raise InputError(f"{file} has more than one column for {', '.join(sorted(twice))}. Keep one of each.")


def _is_units(row: list[str]) -> bool:
    """As stands under some headers."""
    return all(re.fullmatch(rf"[\[(]?({_UNITS}|-|)[\])]?", cell) for cell in row)


def _read_text(path: Readable | Path) -> str:
    text = decoded(read_whole(path, MAX_BYTES))
    unpadded = re.sub(r'(?<=\w)\0+(?=[,;|"\s])', "", str(text))  # Databases fill fixed-width fields with zeros.
    if text is None or "\0" in unpadded:
        raise InputError(f"{path} is not a text table. Save it as CSV in UTF-8.")
    return unpadded

"""Excel workbooks, written row by row. Text is always stored as text, so none becomes a formula, a link or a number."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from urbanloc.errors import InputError

SHEET_ROWS = 2**20 - 1
"""Excel's limit, less the header. Further rows go on further sheets."""
MAX_CHARACTERS = 32_767
MAX_EXACT_INTEGER = 10**15 - 1
"""Excel keeps 15 digits."""
_SAMPLE_ROWS, _WIDEST = 100, 40


class Link(NamedTuple):
    """A file beside the workbook."""

    path: str


class Workbook:
    def __init__(self, book: xlsxwriter.Workbook) -> None:
        self._book = book
        self._bold = book.add_format({"bold": True})

    def add(self, name: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        rest = iter(rows)
        for number in count(1):
            if not (sample := list(islice(rest, min(_SAMPLE_ROWS, SHEET_ROWS)))) and number > 1:
                return
            sheet = self._book.add_worksheet(name if number == 1 else f"{name} {number}")
            for column, cells in enumerate(zip(columns, *sample, strict=True)):
                sheet.set_column(column, column, min(max(len(str(cell)) for cell in cells) + 3, _WIDEST))
                _write_text(sheet, 0, column, cells[0], self._bold)
            row = 0
            for row, values in enumerate(chain(sample, islice(rest, SHEET_ROWS - len(sample))), 1):
                for column, value in enumerate(values):
                    _write(sheet, row, column, value)
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, row, len(columns) - 1)


@contextmanager
def new_workbook(path: Path) -> Iterator[Workbook]:
    options = {"constant_memory": True, "tmpdir": path.parent, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    try:
        with xlsxwriter.Workbook(path, options | {"use_zip64": True}) as book:
            yield Workbook(book)
    except FileCreateError as error:
        raise error.args[0] from None


def _write(sheet: Any, row: int, column: int, value: Any) -> None:
    match value:
        case None:
            pass
        case bool():
            sheet.write_boolean(row, column, value)
        case float() if not math.isfinite(value):
            pass
        case int() if abs(value) > MAX_EXACT_INTEGER:
            sheet.write_string(row, column, str(value))
        case int() | float():
            sheet.write_number(row, column, value)
        case datetime():
            sheet.write_datetime(row, column, value.astimezone(UTC).replace(tzinfo=None))
        case Link(path):
            sheet.write_formula(row, column, f'=HYPERLINK("{path}")', None, path)  # A sheet holds few real links.
        case _:
            _write_text(sheet, row, column, str(value))


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any = None) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"A workbook's cell holds {MAX_CHARACTERS:,} characters, and row {row} has more. Write .gpkg.")
    if text.startswith("<r>"):  # XlsxWriter would take it for its own markup.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text, style)

"""A sheet of an Excel or OpenDocument workbook, as a table."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date, time
from io import BytesIO
from unicodedata import normalize

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from urbanloc.errors import InputError
from urbanloc.ingest.formats.table import MAX_BYTES, NumberCell, Table
from urbanloc.ingest.stored import Readable, read_whole


class Sheet(Table):
    """The sheet that is named, or else the only visible one that has one of the `expected` columns."""

    row_word = "row"

    def __init__(self, path: Readable, name: str | None, expected: Collection[str], aliases: Mapping[str, str]) -> None:
        self._aliases, self._date_orders, headers = aliases, {}, {}
        for title, self._cells in (sheets := _read_sheets(path, name)).items():
            if header := self._find_header("", expected):
                headers[title] = header
        if not headers:
            raise InputError(f"{path} has no sheet with a column {' or '.join(map(repr, expected))}.")
        if len(headers) > 1:
            raise InputError(f"{path} has the sheets {', '.join(headers)}. Name one with --layer.")
        ((title, header),) = headers.items()
        self.path, self._cells = f"{path}, sheet {title}", sheets[title]
        self._last_line, self._last_row = 0, max(line for line, row in enumerate(self._cells, 1) if any(row))
        self._adopt(header)

    def _rows(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        return enumerate(self._cells, 1)


def _read_sheets(path: Readable, name: str | None) -> dict[str, list[list[str]]]:
    try:
        with CalamineWorkbook.from_filelike(BytesIO(read_whole(path, MAX_BYTES))) as book:
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            if name and name not in (titles := [sheet.name for sheet in sheets]):
                raise InputError(f"{path} has the sheets {', '.join(titles)}. Name one with --layer.")
            chosen = [name] if name else [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            loaded = (book.get_sheet_by_name(title, load_merged_cells=False) for title in chosen)
            rows = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in loaded}
    except CalamineError as error:
        raise InputError(f"{path} is damaged, locked with a password, or not a workbook ({error}).") from None
    return {title: [list(map(_text, row)) for row in cells] for title, cells in rows.items()}


def _text(cell: object) -> str:
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return NumberCell(f"{cell:.15g}")  # Excel keeps 15 digits, and shows whole numbers without a point.
    return cell.isoformat() if isinstance(cell, date | time) else normalize("NFC", str(cell).strip())

"""Height tiles as text: a row of x, y and z for the centre of each cell, in any order."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.windows import Window

from urbanloc.errors import InputError
from urbanloc.ingest.files import SourceFile
from urbanloc.ingest.formats.text import decoded
from urbanloc.ingest.rasters.pixel_map import applied
from urbanloc.vision.arrays import Array

SUFFIXES = {".xyz", ".txt", ".csv"}
CHUNK_ROWS = 500_000
MAX_CELLS = 2**28

_HEAD_BYTES = 2**14
_NUMBER = r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?"
_DIALECTS = (";", "."), (";", ","), (r"\s+", "."), (",", "."), (r"\s+", ","), ("|", ".")
_AXES = (
    "x|e|east|easting|lon|longitude|rechtswert",
    "y|n|north|northing|lat|latitude|hochwert",
    "z|h|height|elev.*|h.+he",
)


@dataclass(frozen=True)
class Layout:
    encoding: str
    skipped_lines: int
    separator: str
    decimal: str
    columns: tuple[int, ...]
    first: tuple[float, float]
    """The x and y of the first row."""


def read_layout(file: SourceFile) -> Layout | None:
    """None for text that has no row near its top that starts with two numbers and has a third cell."""
    if (head := decoded(file.head(_HEAD_BYTES), "latin_1")) is None:
        return None
    lines = re.split(r"\r\n|\r|\n", str(head))
    for number, line in enumerate(lines):
        for separator, decimal in _DIALECTS:
            cells = _cells(line, separator)
            other_mark = "," if decimal == "." else "."
            if len(cells) >= 3 and all(re.fullmatch(_NUMBER, cell) and other_mark not in cell for cell in cells[:2]):
                above = [line for line in lines[:number] if line.strip()]
                columns = _columns(_cells(above[-1].lstrip("#/ "), separator) if above else [], len(cells))
                x, y = (float(cells[column].replace(",", ".")) for column in columns[:2])
                for title in above:
                    if _is_garbled(title, line, separator, dict(zip(columns, (x, y), strict=False))):
                        raise InputError(f"not all of its rows are x, y and z ({title[:80]!r}).")
                # A first row of whole numbers does not show the decimal mark.
                if separator != "," and any(re.search(r"\d,\d", line) for line in lines[number:]):
                    decimal = ","
                return Layout(head.encoding, number, separator, decimal, columns, (x, y))
    return None


def _is_garbled(title: str, row: str, separator: str, position: dict[int, float]) -> bool:
    """A line above the first row is a damaged one if it has that row's x or y, or is alike and starts with no word."""
    if title.lstrip().startswith(("#", "//")):
        return False
    cells = dict(enumerate(_cells(title, separator)))
    for column, value in position.items():
        cell = cells.get(column, "")
        if re.fullmatch(_NUMBER, cell) and math.isclose(float(cell.replace(",", ".")), value, rel_tol=0.01):
            return True
    return not re.match(r"\W*[^\W\d]{3}", title) and SequenceMatcher(None, title, row).ratio() > 0.5


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip('" \t') for cell in line.split(None if separator == r"\s+" else separator)]


def _columns(header: list[str], count: int) -> tuple[int, ...]:
    named = [[at for at, name in enumerate(header) if re.fullmatch(axis, name, re.IGNORECASE)] for axis in _AXES]
    return tuple(places[0] for places in named) if all(named) and len(header) == count else (0, 1, 2)


def write_geotiff(file: SourceFile, layout: Layout, path: Path) -> None:
    """North up, with NaN in the gaps. The rows pass through a scratch file, so that memory does not grow with them."""
    scratch, lows, highs, steps = path.with_suffix(".points"), [], [], []
    with scratch.open("wb") as spill:
        for points in _parse(file, layout):
            points.tofile(spill)
            axes = [np.unique(points[:, axis]) for axis in (0, 1)]
            lows.append([axis[0] for axis in axes])
            highs.append([axis[-1] for axis in axes])
            steps.append([np.diff(axis).min(initial=np.inf) for axis in axes])
    low, high, step = np.min(lows, axis=0), np.max(highs, axis=0), np.min(steps, axis=0)
    step[np.isinf(step)] = step.min()
    count, cells = scratch.stat().st_size // 24, np.round((high - low) / step) + 1
    if np.isinf(step).any() or cells.clip(0, 2 * MAX_CELLS).prod() > min(MAX_CELLS, 1000 * count):
        raise InputError(
            f"its {count:,} points would span {cells[0]:,.0f} x {cells[1]:,.0f} cells, so they are no regular grid, or "
            "one is a stray. Remove the stray; or save scattered points as LAS, for `ingest lidar`."
        )
    step = np.where(cells > 1, (high - low) / np.maximum(cells - 1, 1), step)
    transform = rasterio.Affine(step[0], 0, low[0] - step[0] / 2, 0, -step[1], high[1] + step[1] / 2)
    profile = {"width": int(cells[0]), "height": int(cells[1]), "count": 1, "dtype": "float32", "nodata": np.nan}
    with rasterio.open(path, "w+", "GTiff", transform=transform, tiled=True, **profile) as tiff:
        for start in range(0, count, CHUNK_ROWS):
            _scatter(tiff, np.fromfile(scratch, count=3 * CHUNK_ROWS, offset=24 * start).reshape(-1, 3))


def _scatter(tiff: Any, points: Array) -> None:
    at = np.array(applied(~tiff.transform, points[:, 0], points[:, 1]))
    if (misfit := np.abs(at % 1 - 0.5).max(axis=0)).max() > 0.2:
        x, y, _ = points[misfit.argmax()]
        raise InputError(
            f"the point {x:.10g}, {y:.10g} is off the grid of the others. Save scattered points as LAS, for "
            "`ingest lidar`."
        )
    columns, rows = at.astype(int)
    window = Window.from_slices((rows.min(), rows.max() + 1), (columns.min(), columns.max() + 1))
    heights = tiff.read(1, window=window)
    heights[rows - rows.min(), columns - columns.min()] = points[:, 2].clip(-1e9, 1e9)
    tiff.write(heights, 1, window=window)


def _parse(file: SourceFile, layout: Layout) -> Iterator[Array]:
    import pandas as pd

    with file.open() as stream:
        try:
            for chunk in pd.read_csv(
                stream,
                sep=layout.separator,
                decimal=layout.decimal,
                encoding=layout.encoding,
                encoding_errors="replace",
                header=None,
                skiprows=layout.skipped_lines,
                usecols=layout.columns,
                index_col=False,
                comment="#",
                skipinitialspace=True,
                dtype="float64",
                chunksize=CHUNK_ROWS,
            ):
                points = np.ascontiguousarray(chunk[list(layout.columns)].dropna(how="all"))
                if not np.isfinite(points[:, :2]).all():
                    raise InputError("one of its rows has no x or no y. Is the file complete?")
                if len(points):
                    yield points
        except ValueError as error:
            raise InputError(f"not all of its rows are x, y and z ({str(error).strip()}).") from None

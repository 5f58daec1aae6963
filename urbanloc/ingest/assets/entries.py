"""A register's entries as they come, from a table or a vector file."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyproj
import shapely

from urbanloc.errors import InputError
from urbanloc.geo import antimeridian
from urbanloc.ingest.files import GEODATABASE, VECTOR_SUFFIXES, SourceFile, find_files, suffix_of
from urbanloc.ingest.formats.table import Record, Table, check_distinct, column_name
from urbanloc.ingest.georeference import WGS84
from urbanloc.ingest.listing import Listing
from urbanloc.ingest.run import Ingestion

MAPILLARY = "mapillary"
"""The location of the source that is Mapillary's map features."""
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_TABLES = {".csv", ".tsv", *_WORKBOOKS}
_POSITION_COLUMNS = "lon", "x", "wkt"
_ALIASES = {"longitude": "lon", "lng": "lon", "long": "lon", "latitude": "lat", "altitude": "alt", "z": "alt"}
_ALIASES |= {"easting": "x", "northing": "y", "point_x": "x", "point_y": "y", "x_coord": "x", "y_coord": "y"}
_ALIASES |= dict.fromkeys(("geometry", "geom", "the_geom"), "wkt")

Place = tuple[float, float, float | None]


@dataclass
class Entry:
    where: str
    x: float
    y: float
    alt: float | None
    cells: dict[str, str]
    """By column name, in lower case with underscores."""


@dataclass
class Register:
    crs: pyproj.CRS | None
    entries: list[Entry] = field(default_factory=list)
    is_whole: bool = True
    """If not, what it lacks is not taken to have been removed."""

    def skip(self, run: Ingestion, where: str, cause: object) -> None:
        run.report.skip(where, cause)
        self.is_whole = False


def files_in(listing: Listing) -> list[str] | None:
    """None for what is one register: a file, a geodatabase, or Mapillary."""
    if listing.only or listing.location == MAPILLARY or listing.location.lower().endswith(".gdb"):
        return None
    names = (name for name in listing.files if not name.rpartition("/")[2].startswith("~$"))  # Excel's lock files.
    return [name for name in names if suffix_of(name) in {*_TABLES, *VECTOR_SUFFIXES, ".zip"}]


def read_file(run: Ingestion, layer: str | None, has_crs: bool) -> Register:
    files = found = find_files(run, {*VECTOR_SUFFIXES, GEODATABASE, *_TABLES}, "registers")
    for extras in (_WORKBOOKS, _TABLES):  # Downloads pack code lists with the data.
        files = [file for file in files if file.suffix not in extras] or files
    stems = [file.base_name.rpartition(".")[0] for file in files]
    if len(files) > 1 and layer not in stems:
        raise InputError(f"{run.location} has the layers {', '.join(stems)}. Name one with --layer.")
    file, layer = (files[stems.index(layer or "")], None) if len(files) > 1 else (files[0], layer)
    run.report.name_unread((str(other) for other in found if other != file), "registers")
    if file.suffix in _WORKBOOKS:
        from urbanloc.ingest.formats.workbook import Sheet

        return _read_table(run, Sheet(file, layer, _POSITION_COLUMNS, _ALIASES), has_crs)
    if file.suffix in (*_TABLES, ".txt"):
        return _read_table(run, Table(file, _POSITION_COLUMNS, _ALIASES), has_crs)
    return _read_vectors(run, file, layer)


def _read_vectors(run: Ingestion, file: SourceFile, layer: str | None) -> Register:
    from urbanloc.ingest.formats.vectors import read_frame

    frame = read_frame(file, layer, "Name one with --layer.")
    register = Register(frame.crs)
    cells = frame.drop(columns=frame.geometry.name).rename(columns=column_name)
    check_distinct(file, list(cells.columns))
    texts = cells.convert_dtypes().astype("string").fillna("").to_dict("index")
    for number, (shape, row) in enumerate(zip(frame.geometry, texts.values(), strict=True), 1):
        where = f"{file}, feature {number}"
        if not _is_located(shape):
            register.skip(run, where, "it has no geometry, or its coordinates are not numbers")
        else:
            row = {name: text.strip() for name, text in row.items()}
            register.entries += (Entry(where, *place, row) for place in _places(shape))
    return register


def _is_located(shape: shapely.Geometry | None) -> bool:
    corners = shapely.get_coordinates(shape)
    return bool(len(corners) and np.isfinite(corners).all())


def _places(shape: shapely.Geometry) -> list[Place]:
    """Each point is an entry. Lines and areas with no point stand for their centroid."""
    parts = [shape] if shape.geom_type == "Point" else shapely.get_parts(shapely.get_parts(shape))
    if points := [part for part in parts if part.geom_type == "Point" and not part.is_empty]:
        return [(point.x, point.y, point.z if point.has_z else None) for point in points]
    middle = (unwrapped := antimeridian.unwrap(shape)).centroid
    return [(middle.x - 360 * (unwrapped is not shape and middle.x > 180), middle.y, None)]


def _read_table(run: Ingestion, table: Table, has_crs: bool) -> Register:
    choices = [("lon", "lat"), ("x", "y"), ("wkt",)]
    # A CRS that the user names is meant for the columns that need one.
    present = [names for names in (choices[1:] + choices[:1] if has_crs else choices) if {*names} <= {*table.columns}]
    if not present:
        raise InputError(f"{table.path} needs the columns lon and lat, or x and y, or wkt.")
    register = Register(None)
    for record in table:
        where = record.where
        try:
            cells = {name: text for name, text in record.cells.items() if name and name not in present[0]}
            register.entries += [Entry(where, *place, cells) for place in _positions(record, present[0])]
        except InputError as error:
            register.skip(run, where, str(error).removeprefix(f"{where}: "))
    if present[0] == ("lon", "lat") or all(abs(e.x) <= 180 and abs(e.y) <= 90 for e in register.entries):
        register.crs = WGS84
    return register


def _positions(record: Record, columns: Collection[str]) -> list[Place]:
    if "wkt" in columns:
        with suppress(NotImplementedError):  # Shapely has no type for arcs.
            if _is_located(shape := shapely.from_wkt(record.text("wkt"), on_invalid="ignore")):
                return _places(shape)
        raise record.error("its geometry is not the WKT of points, lines or polygons")
    x, y = map(record.number, columns)
    if x is None or y is None:
        raise record.error("it has no position")
    return [(x, y, record.number("alt"))]

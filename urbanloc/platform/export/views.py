"""Exports of the SQL views, streamed in parts."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyproj
import shapely
from psycopg import sql

from urbanloc.errors import InputError, NotFoundError
from urbanloc.platform.api.session import Session
from urbanloc.platform.frames import to_frame
from urbanloc.platform.spreadsheet import write_csv
from urbanloc.storage import readonly
from urbanloc.storage.database import Database
from urbanloc.storage.readonly import Answer
from urbanloc.storage.regions import RegionRecord

PART_ROWS = 50_000


def read_layer(db: Database, region: RegionRecord, name: str) -> AbstractContextManager[Answer]:
    layers = [view.name for view in db.rows("schema.views")]
    if name not in layers:
        raise NotFoundError(f"There is no layer {name!r}. Use one of: {', '.join(layers)}.")
    statement = sql.SQL("select * from {} where region = %s order by 1").format(sql.Identifier(name))
    return readonly.ask(db, statement, [region.name])


def export_view(session: Session, region: RegionRecord, layer: str, path: Path, crs: pyproj.CRS | None) -> int:
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".geojson", ".gpkg", ".parquet"):
        raise InputError(f"Cannot write {layer} as {path.name}. Use .csv, .geojson, .gpkg or .parquet.")
    with read_layer(session.stores.db, region, layer) as answer:
        parts = (part.to_crs(crs.to_2d()) if crs else part for part in _parts(answer))
        if suffix == ".csv":
            return _write_csv(parts, path)
        frame = pd.concat(parts, ignore_index=True)
    if suffix == ".parquet":
        frame.to_parquet(path)
    else:
        frame.to_file(path, layer=layer)
    return len(frame)


def _parts(answer: Answer) -> Iterator[gpd.GeoDataFrame]:
    """At least one part, so that an empty layer still has its columns."""
    while True:
        part = to_frame(answer, islice(answer.rows, PART_ROWS))
        for name, kind in zip(answer.columns, answer.types, strict=True):
            if kind == "jsonb":
                part[name] = part[name].map(json.dumps, na_action="ignore").astype("string")
        yield part
        if len(part) < PART_ROWS:
            return


def _write_csv(parts: Iterator[gpd.GeoDataFrame], path: Path) -> int:
    count = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, part in enumerate(parts):
            table = _with_coordinates(part)
            if number == 0:
                write_csv(file, [list(table.columns)])
            write_csv(file, table.astype(object).where(table.notna(), None).itertuples(index=False))
            count += len(table)
    return count


def _with_coordinates(part: gpd.GeoDataFrame) -> pd.DataFrame:
    """`lon, lat, alt` in place of the geometry, or `x, y, alt` in a projected CRS. An area gives a point inside it."""
    shapes = part.geometry.to_numpy()
    points = shapes.copy()
    is_area = shapely.get_type_id(shapes) > 0
    points[is_area] = shapely.point_on_surface(shapes[is_area])
    names, decimals = (("lon", "lat"), 9) if part.crs.is_geographic else (("x", "y"), 4)
    table = pd.DataFrame(part.drop(columns=part.geometry.name))
    heights = table.pop("alt") if "alt" in table else shapely.get_z(points)
    coordinates = {names[0]: shapely.get_x(points).round(decimals), names[1]: shapely.get_y(points).round(decimals)}
    for offset, (name, values) in enumerate((coordinates | {"alt": heights.round(4)}).items()):
        table.insert(part.columns.get_loc(part.geometry.name) + offset, name, values)
    return table

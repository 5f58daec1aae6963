"""Reads street centrelines, from OpenStreetMap or any vector file."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from urbanloc.errors import InputError
from urbanloc.ingest.files import GEODATABASE, VECTOR_SUFFIXES, SourceFile, find_files
from urbanloc.ingest.formats.table import column_name
from urbanloc.ingest.formats.vectors import read_frame
from urbanloc.ingest.georeference import place
from urbanloc.ingest.inventory import follow_objects
from urbanloc.ingest.options import StreetOptions
from urbanloc.ingest.run import Ingestion
from urbanloc.storage.database import storable
from urbanloc.vision.arrays import Array

GRID_M = 0.01
"""Lines are rounded to this, so that ends which a GIS shows as one point do meet."""
_OSM = {".osm", ".pbf"}
_NAME_COLUMNS = ("name", "street", "street_name", "streetname", "st_name", "fullname", "full_name", "road_name")
_PATHS = {"footway", "cycleway", "path", "steps", "bridleway", "corridor", "platform"}
_NOT_BUILT = {"proposed", "abandoned", "razed"}

Lines = dict[tuple[str, bool], list[shapely.LineString]]
"""By name, and by whether they are paths."""


def ingest(run: Ingestion, options: StreetOptions) -> None:
    lines: Lines = defaultdict(list)
    for file in find_files(run, {*VECTOR_SUFFIXES, GEODATABASE, *_OSM}, "streets"):
        _read(run, file, options, lines)
    if not lines:
        raise InputError(f"{run.location} has no street in the region {run.region.name}. Check its CRS.")
    db = run.stores.db
    with db.transaction():
        db.execute("streets.prepare")
        db.copy("incoming_street", _rows(run, lines))
        run.report.counts.update(db.row("streets.replace", region=run.region.id, source=run.source_id)._asdict())
        follow_objects(db, run.region.id)


def _read(run: Ingestion, file: SourceFile, options: StreetOptions, lines: Lines) -> None:
    layer = "lines" if file.suffix in _OSM else options.layer
    frame = read_frame(file, layer, "Name one with --layer.").rename_geometry("_line").rename(columns=str.lower)
    kinds = frame["highway"] if file.suffix in _OSM or "highway" in frame else pd.Series("road", frame.index)
    if file.suffix in _OSM:
        frame = frame[kinds.notna() & ~kinds.isin(_NOT_BUILT)]
    parts = frame.assign(_name=_names(file, frame, options), _is_path=kinds.isin(_PATHS)).explode()
    points, owners = shapely.get_coordinates(parts.geometry.to_numpy(), return_index=True)
    is_line = (parts.geom_type == "LineString").to_numpy() & ~parts.is_empty.to_numpy()
    is_line[owners[~np.isfinite(points).all(axis=1)]] = False
    if not is_line.any():
        raise InputError(f"{file} holds no lines. Give the streets' centrelines.")
    if others := int((~is_line).sum()) + len(frame) - parts.index.nunique():  # Exploding drops those with no geometry.
        run.report.warn(f"{file}: {others} features are not lines, or are damaged, and are left out.")
    parts, corners = parts[is_line], parts[is_line].bounds.sort_values("minx")
    middle = corners.iloc[len(corners) // 2]
    try:
        placement = place(run, frame.crs, middle.minx, middle.miny, options)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    placed = shapely.transform(parts.geometry.to_numpy(), placement.to_region, interleaved=False)
    placed = shapely.transform(placed, lambda points: np.round(points / GRID_M) * GRID_M)
    inside = _is_in_region(run, placed)
    run.report.counts.update(["outside"] * int((~inside).sum()))
    for name, is_path, line in zip(parts["_name"][inside], parts["_is_path"][inside], placed[inside], strict=True):
        lines[name, bool(is_path)].append(line)


def _names(file: SourceFile, frame: gpd.GeoDataFrame, options: StreetOptions) -> pd.Series:
    columns = {column_name(name): name for name in frame.columns if name != frame.geometry.name}
    wanted = [column_name(options.name_column)] if options.name_column else _NAME_COLUMNS
    if not (found := [columns[name] for name in wanted if name in columns]):
        raise InputError(
            f"{file} has no column `{wanted[0]}`. Give the one with the streets' names ({', '.join(columns)}) as "
            "--name-column."
        )
    return frame[found[0]].convert_dtypes().astype("string").fillna("").str.normalize("NFC").str.strip().map(storable)


def _is_in_region(run: Ingestion, lines: Array) -> Array:
    frame, area = run.region.frame, run.region.area
    inside = frame.is_true_to_scale(*frame.to_lonlat(*shapely.bounds(lines)[:, :2].T)) & (shapely.length(lines) > 0)
    if area:
        inside[inside] = shapely.intersects(area, shapely.transform(lines[inside], frame.to_lonlat, interleaved=False))
    return np.asarray(inside)


def _rows(run: Ingestion, lines: Lines) -> Iterator[dict[str, Any]]:
    for (name, is_path), parts in lines.items():
        for line in _joined(parts) if name else parts:
            yield {
                "uid": hashlib.sha256(repr((name, is_path, line.wkb)).encode()).hexdigest(),
                "name": name or None,
                "is_path": is_path,
                "line": line.wkb_hex,
                "geom": shapely.to_wkb(shapely.set_srid(run.region.frame.outline(line), 4326), True, include_srid=True),
            }


def _joined(parts: list[shapely.LineString]) -> Iterator[shapely.LineString]:
    """Files cut a street at every junction. Each joined line runs the way that most of its length was drawn."""
    drawn = {step for part in parts for step in _steps(part)}
    for line in shapely.get_parts(
        shapely.line_merge(shapely.MultiLineString(sorted(parts, key=lambda part: part.wkb)))
    ):
        along = sum(abs(end - start) for start, end in _steps(line) if (start, end) in drawn)
        yield line if 2 * along >= line.length else line.reverse()


def _steps(line: shapely.LineString) -> Iterator[tuple[complex, complex]]:
    return pairwise(complex(x, y) for x, y in line.coords)

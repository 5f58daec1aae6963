"""Which files of a source hold buildings, and which reader each needs. That is told by content, not by suffix."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from urbanloc.ingest.buildings import citygml, cityjson, footprints
from urbanloc.ingest.buildings.model import Building, Other
from urbanloc.ingest.buildings.options import Options
from urbanloc.ingest.rasters.files import SourceFile
from urbanloc.ingest.rasters.source import find_files
from urbanloc.ingest.run import Ingestion

SUFFIXES = {
    *(".gml", ".xml", ".citygml", ".json", ".jsonl", ".cityjson", ".geojson", ".geojsonl", ".geojsons", ".ndjson"),
    *(".gpkg", ".sqlite", ".shp", ".fgb", ".gdbtable", ".kml", ".kmz", ".tab", ".mif", ".parquet", ".geoparquet"),
    *(".osm", ".pbf"),
}
HEAD_BYTES = 2**20
_EDITED_BESIDE = {
    ".shp": (".dbf", ".DBF", ".cpg"),
    ".gpkg": (".gpkg-wal",),
    ".tab": (".dat", ".map"),
    ".mif": (".mid",),
}


class Reading(NamedTuple):
    items: Iterator[Building | Other]
    is_model: bool


def building_files(run: Ingestion) -> list[SourceFile]:
    files = find_files(run, SUFFIXES, "city models or footprints")
    found = {file.name: _with_companions(file) for file in files if file.suffix != ".gdbtable"}
    for table in (file for file in files if file.suffix == ".gdbtable"):  # A geodatabase is a folder of them.
        name = str(PurePosixPath(table.name).parent)
        stamp = table.stamp + (found[name].stamp if name in found else "")
        member = table.member and str(PurePosixPath(table.member).parent)
        found[name] = SourceFile(name, table.path if member else table.path.parent, member, stamp)
    return list(found.values())


def _with_companions(file: SourceFile) -> SourceFile:
    """Editing a shapefile's heights changes only its .dbf."""
    beside = [file.path] if file.member else map(file.path.with_suffix, _EDITED_BESIDE.get(file.suffix, ()))
    statuses = [path.stat() for path in beside if path.exists() and file.suffix in _EDITED_BESIDE]
    return replace(file, stamp=" ".join([file.stamp, *(f"{s.st_size}:{s.st_mtime_ns}" for s in statuses)]))


def open_reading(file: SourceFile, location: str, options: Options) -> Reading | None:
    """None for the code lists, schemas and metadata that come in a folder with the data."""
    head = "" if file.suffix == ".gdb" else _head(file)
    start = head.lstrip()[:1]
    if start == "<" and re.search(r"<(\w+:)?CityModel\b|xmlns(:\w+)?=.http://www.opengis.net/citygml/building", head):
        return Reading(citygml.read_citygml(file.open), True)
    if start in ("{", "\x1e") and '"CityJSONFeature"' in head:
        return Reading(cityjson.read_cityjson_seq(file.open), True)
    if start == "{" and '"Feature' not in head and cityjson.is_cityjson(file.open):
        return Reading(cityjson.read_cityjson(file.open), True)
    if head.startswith("PAR1"):
        return Reading(footprints.read_geoparquet(file.open, options), False)
    may_be_anything = file.suffix in (".xml", ".json") and (file.member or file.path != Path(location))
    if may_be_anything and not any(sign in head for sign in ('"Feature', '"rings"', "posList")):
        return None
    return Reading(footprints.read_vectors(file.gdal_path, file.suffix, options), False)


def _head(file: SourceFile) -> str:
    with file.open() as opened:
        head = opened.read(HEAD_BYTES)
    return head.decode(json.detect_encoding(head), "replace")

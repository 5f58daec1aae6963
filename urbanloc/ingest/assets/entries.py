"""A register's entries as they come, from a table, a vector file or Mapillary."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyproj
import shapely

from urbanloc.errors import InputError
from urbanloc.ingest.files import GEODATABASE, SourceFile, find_files, suffix_of
from urbanloc.ingest.formats.table import MAX_BYTES, Record, Table
from urbanloc.ingest.georeference import WGS84
from urbanloc.ingest.listing import Listing
from urbanloc.ingest.mapillary import tiles
from urbanloc.ingest.mapillary.client import BlockedError, Client, ServiceError
from urbanloc.ingest.mapillary.records import time_of
from urbanloc.ingest.run import Ingestion

if TYPE_CHECKING:
    import geopandas as gpd

_TABLES = {".csv", ".tsv", ".txt"}
_VECTORS = {".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".kmz", ".gml", ".tab", ".parquet", ".geoparquet"}
_ALIASES = {"longitude": "lon", "lng": "lon", "long": "lon", "latitude": "lat", "altitude": "alt", "z": "alt"}
_ALIASES |= {"easting": "x", "northing": "y", "point_x": "x", "point_y": "y", "x_coord": "x", "y_coord": "y"}
_ALIASES |= dict.fromkeys(("geometry", "geom", "the_geom"), "wkt")
_FEATURE_LAYERS = {"mly_map_feature_point": "point", "mly_map_feature_traffic_sign": "traffic_sign"}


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


def column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().casefold())


def files_in(listing: Listing) -> list[str] | None:
    """None for what is one register: a file, a geodatabase, or Mapillary."""
    if listing.only or listing.location == "mapillary" or listing.location.lower().endswith(".gdb"):
        return None
    return [name for name in listing.files if suffix_of(name) in {".csv", ".tsv", ".zip", *_VECTORS}]


def read_file(run: Ingestion, layer: str | None, has_crs: bool) -> Register:
    files = find_files(run, {*_VECTORS, GEODATABASE}, "vector files")
    stems = [file.base_name.rpartition(".")[0] for file in files]
    if len(files) > 1 and layer not in stems:
        raise InputError(f"{run.location} has the layers {', '.join(stems)}. Name one with --layer.")
    path, layer = (files[stems.index(layer or "")], None) if len(files) > 1 else (files[0], layer)
    if path.suffix in _TABLES:
        return _read_table(run, Table(path.stored, ["lon", "x", "wkt"], _ALIASES), has_crs)
    try:
        frame = _read_vectors(path, layer)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    register = Register(frame.crs)
    cells = frame.drop(columns=frame.geometry.name).rename(columns=column_name)
    texts = cells.convert_dtypes().astype("string").fillna("").to_dict("index")
    for number, (shape, row) in enumerate(zip(frame.geometry, texts.values(), strict=True), 1):
        where = f"{path}, feature {number}"
        if shape is None or shape.is_empty:
            register.skip(run, where, "it has no geometry")
        else:
            register.entries.append(Entry(where, *_middle(shape), {name: text.strip() for name, text in row.items()}))
    return register


def _read_vectors(file: SourceFile, layer: str | None) -> "gpd.GeoDataFrame":
    import geopandas as gpd

    from urbanloc.ingest.formats.vectors import vector_path

    if any(part.exceeds(MAX_BYTES) for part in file.parts):
        raise InputError(f"it is larger than the limit of {MAX_BYTES >> 20} MB. Split it.")
    with vector_path(file, "a vector file") as (path, how):
        if file.suffix in (".parquet", ".geoparquet"):
            with file.open() as stream:
                return gpd.read_parquet(stream).reset_index(drop=True)
        layers = gpd.list_layers(path).dropna()["name"].tolist()
        if not layers:
            raise InputError("it holds no geometries. Save a table of coordinates as CSV.")
        if layer not in layers and (layer or len(layers) > 1):
            raise InputError(f"it has the layers {', '.join(layers)}. Name one with --layer.")
        return gpd.read_file(path, layer=layer or layers[0], **how)


def _middle(shape: shapely.Geometry) -> tuple[float, float, float | None]:
    point = shape if shape.geom_type == "Point" else shape.centroid
    return point.x, point.y, point.z if point.has_z else None


def _read_table(run: Ingestion, table: Table, has_crs: bool) -> Register:
    choices = [("lon", "lat"), ("x", "y"), ("wkt",)]
    # A CRS that the user names is meant for the columns that need one.
    present = [names for names in (choices[1:] + choices[:1] if has_crs else choices) if {*names} <= {*table.columns}]
    if not present:
        raise InputError(f"{table.path} needs the columns lon and lat, or x and y, or wkt.")
    register = Register(None)
    for record in table:
        where = f"{table.path}, line {record.line}"
        try:
            cells = {name: text for name, text in record.cells.items() if name and name not in present[0]}
            register.entries.append(Entry(where, *_position(record, present[0]), cells))
        except InputError as error:
            register.skip(run, where, str(error).removeprefix(f"{where}: "))
    if present[0] == ("lon", "lat") or all(abs(e.x) <= 180 and abs(e.y) <= 90 for e in register.entries):
        register.crs = WGS84
    return register


def _position(record: Record, columns: Collection[str]) -> tuple[float, float, float | None]:
    if "wkt" in columns:
        shape = shapely.from_wkt(record.text("wkt"), on_invalid="ignore")
        if shape is None or shape.is_empty:
            raise record.error("its geometry is not valid WKT")
        return _middle(shape)
    x, y = map(record.number, columns)
    if x is None or y is None:
        raise record.error("it has no position")
    return x, y, record.number("alt")


def read_map_features(run: Ingestion, area: shapely.Geometry) -> Register:
    client, register, needed = Client.from_environment(), Register(WGS84), tiles.covering(area)
    requests = [(tile_set, tile) for tile in needed for tile_set in _FEATURE_LAYERS]
    entries: dict[str, Entry] = {}
    with tiles.sole_lister(run.stores.db):
        for done, (tile_set, tile) in enumerate(tiles.paced(requests), 1):
            try:
                entries |= _features(client.tile(tile_set, tile).content, tile, _FEATURE_LAYERS[tile_set], area)
            except ServiceError as error:
                register.skip(run, f"tile {tile}, so the map features are incomplete", error)
                run.is_listed = False
                if isinstance(error, BlockedError) or run.report.counts["skipped"] >= tiles.MAX_FAILURES:
                    break
            run.progress("tiles", done, len(requests))
    register.entries = list(entries.values())
    return register


def _features(content: bytes, tile: str, layer: str, area: shapely.Geometry) -> Iterator[tuple[str, Entry]]:
    for lon, lat, properties in tiles.points(content, tile, layer, area):
        uid, times = str(properties["id"]), (time_of(properties.get(f"{end}_seen_at")) for end in ("first", "last"))
        cells = {"id": uid, "class": str(properties.get("value", ""))}
        cells |= {name: time.isoformat() for name, time in zip(("first_seen", "last_seen"), times, strict=True) if time}
        yield uid, Entry(f"map feature {uid}", lon, lat, None, cells)

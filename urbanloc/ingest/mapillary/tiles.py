"""Mapillary's vector tiles: which cover an area, the pace at which to ask for them, and the points in one."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import mapbox_vector_tile
import numpy as np
import shapely

from urbanloc.errors import InputError
from urbanloc.ingest.mapillary.client import Record, ServiceError
from urbanloc.storage.database import Database
from urbanloc.vision.arrays import Array

ZOOM = 14
MAX_TILES = 4000
"""Mapillary has been seen to block an address after about 5,000."""
BURST = 30
SECONDS_A_TILE = 1.0
MAX_FAILURES = 3

Request = TypeVar("Request")


class Point(NamedTuple):
    lon: float
    lat: float
    properties: Record


def covering(area: shapely.Geometry) -> list[str]:
    """The tiles that an area in longitude and latitude touches, as `zoom/x/y`."""
    west, south, east, north = area.bounds
    first, last = _grid(west, north), _grid(east, south)
    columns, rows = (np.arange(low, high + 1) for low, high in zip(first, last, strict=True))
    tiles: list[str] = []
    shapely.prepare(area)
    for x in columns.tolist():
        touched = shapely.intersects(area, shapely.box(*_lonlat(x, rows + 1), *_lonlat(x + 1, rows)))
        tiles += (f"{ZOOM}/{x}/{y}" for y in rows[touched])
        if len(tiles) > MAX_TILES:
            raise InputError(f"The area covers more than the limit of {MAX_TILES} Mapillary tiles. Use a smaller one.")
    return tiles


def _grid(lon: float, lat: float) -> list[int]:
    fractions = lon / 360 + 0.5, 0.5 - math.asinh(math.tan(math.radians(lat))) / math.tau
    return [min(max(math.floor(fraction * 2**ZOOM), 0), 2**ZOOM - 1) for fraction in fractions]


def _lonlat(x: Array | int, y: Array) -> tuple[Array, Array]:
    return np.asarray((x / 2**ZOOM - 0.5) * 360), np.degrees(np.arctan(np.sinh((0.5 - y / 2**ZOOM) * math.tau)))


@contextmanager
def sole_lister(db: Database) -> Iterator[None]:
    """Whatever runs on this database takes turns to ask for tiles, so that the pace holds for all together."""
    db.execute("mapillary.begin_listing")
    try:
        yield
    finally:
        db.execute("mapillary.end_listing")


def paced(tiles: Iterable[Request]) -> Iterator[Request]:
    started = time.monotonic()
    for number, tile in enumerate(tiles):
        time.sleep(max(0, started + (number - BURST) * SECONDS_A_TILE - time.monotonic()))
        yield tile


def points(content: bytes, tile: str, layer_name: str, area: shapely.Geometry) -> Iterator[Point]:
    """A layer's points inside the area. Mapillary's id is their property `id`, not the feature's own number.

    Any that lack one raise an error, after the rest have been given.
    """
    try:
        layer = mapbox_vector_tile.decode(content, default_options={"y_coord_down": True}).get(layer_name)
    except Exception:  # The decoder lets protobuf's, index and assertion errors through alike.
        raise ServiceError("Mapillary answered with a damaged tile") from None
    features = [feature for feature in (layer["features"] if layer else []) if feature["geometry"]["type"] == "Point"]
    if not features:
        return
    corner = [int(index) for index in tile.split("/")[1:]]
    lon, lat = _lonlat(*(corner + np.array([f["geometry"]["coordinates"] for f in features]) / layer["extent"]).T)
    nameless = 0
    for index in np.flatnonzero(shapely.intersects_xy(area, lon, lat)):
        if str(features[index]["properties"].get("id")).isdecimal():
            yield Point(float(lon[index]), float(lat[index]), features[index]["properties"])
        else:
            nameless += 1
    if nameless:
        raise ServiceError(f"Mapillary's tile {tile} has {nameless} points without an id")

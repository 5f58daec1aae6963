"""Mapillary's own map features, as a register."""

from collections.abc import Iterator

import shapely

from urbanloc.errors import InputError
from urbanloc.geo import antimeridian
from urbanloc.ingest.assets.entries import Entry, Register
from urbanloc.ingest.classes import mapillary_class
from urbanloc.ingest.georeference import WGS84
from urbanloc.ingest.mapillary import tiles
from urbanloc.ingest.mapillary.client import BlockedError, Client, ServiceError
from urbanloc.ingest.mapillary.records import time_of
from urbanloc.ingest.run import Ingestion

_FEATURE_LAYERS = {"mly_map_feature_point": "point", "mly_map_feature_traffic_sign": "traffic_sign"}


def read_map_features(run: Ingestion) -> Register:
    area = _mapped_area(run)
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
    register.entries = [entry for entry in entries.values() if mapillary_class(entry.cells["class"])]
    return register


def _mapped_area(run: Ingestion) -> shapely.Geometry:
    area = run.region.area or shapely.from_wkb(run.stores.db.value("assets.mapped_area", region=run.region.id))
    if area is None:
        raise InputError(f"The region {run.region.name} has no area and no images, so there is nowhere to list.")
    return antimeridian.cut(area)


def _features(content: bytes, tile: str, layer: str, area: shapely.Geometry) -> Iterator[tuple[str, Entry]]:
    for lon, lat, properties in tiles.points(content, tile, layer, area):
        uid, times = str(properties["id"]), (time_of(properties.get(f"{end}_seen_at")) for end in ("first", "last"))
        cells = {"id": uid, "class": str(properties.get("value", ""))}
        cells |= {name: time.isoformat() for name, time in zip(("first_seen", "last_seen"), times, strict=True) if time}
        yield uid, Entry(f"map feature {uid}", lon, lat, None, cells)

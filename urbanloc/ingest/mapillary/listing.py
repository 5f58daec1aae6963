"""Finds out which images there are: from coverage tiles, or from a GeoJSON list."""

import hashlib
from collections.abc import Iterable, Iterator

import ijson
import shapely

from urbanloc.errors import InputError
from urbanloc.ingest.formats.json_file import JsonError, stream_json
from urbanloc.ingest.mapillary import tiles
from urbanloc.ingest.mapillary.client import BlockedError, Client, Record, ServiceError
from urbanloc.ingest.mapillary.records import time_of
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.stored import Stored, UnreadableError, too_large
from urbanloc.storage.database import Row, storable

MAX_LIST_BYTES = 2**30
LIST = ""
"""Stands for a tile's name where the images come from a file."""


def list_area(run: Ingestion, client: Client, area: shapely.Geometry) -> None:
    """A listing that was cut short goes on from where it stopped. After a whole one, the next starts afresh."""
    db, needed = run.stores.db, tiles.covering(area)
    with tiles.sole_lister(db):
        known = {row.tile: row for row in db.rows("mapillary.tiles", source=run.source_id)}
        unread = [tile for tile in needed if not (tile in known and known[tile].is_fresh)]
        done, failures = len(needed) - len(unread), []
        for tile in tiles.paced(unread):
            try:
                _list_tile(run, client, area, tile, known.get(tile))
            except ServiceError as error:
                failures.append(error)
                if isinstance(error, BlockedError) or len(failures) == tiles.MAX_FAILURES:
                    break
            else:
                run.progress("tiles", done := done + 1, len(needed))
    if failures:
        run.is_listed = False
        run.report.problems.append(
            f"{len(needed) - done} of {len(needed)} coverage tiles, so the listing is incomplete. {failures[-1]}. "
            "Run the command again later to resume."
        )
    else:
        db.execute("mapillary.expire_tiles", source=run.source_id)


def _list_tile(run: Ingestion, client: Client, area: shapely.Geometry, tile: str, known: Row | None) -> None:
    response = client.tile("mly1_public", tile, known.etag if known else None)
    if known and response.status_code == 304:
        etag, digest = known.etag, known.digest
    else:
        etag, digest = response.headers.get("ETag"), hashlib.sha256(response.content).hexdigest()
    if not known or digest != known.digest:
        listed: list[Record] = []
        try:
            listed.extend(point.properties for point in tiles.points(response.content, tile, "image", area))
        except ServiceError:
            _store(run, tile, listed, is_whole=False)
            raise
        _store(run, tile, listed)
    run.stores.db.execute("mapillary.remember_tile", source=run.source_id, tile=tile, etag=etag, digest=digest)


def list_file(run: Ingestion, path: Stored, area: shapely.Geometry | None) -> None:
    """The features of a GeoJSON file, such as the official SDK writes, whose property `id` names an image."""
    db, stamp = run.stores.db, f"{path.stamp} {path.touched}"
    if path.size > MAX_LIST_BYTES:
        raise InputError(f"{path}: {too_large(MAX_LIST_BYTES)}.")
    if all(known.digest != stamp for known in db.rows("mapillary.tiles", source=run.source_id)):
        _store(run, LIST, _read_list(path, area))
        db.execute("mapillary.remember_tile", source=run.source_id, tile=LIST, etag=None, digest=stamp)


def _read_list(path: Stored, area: shapely.Geometry | None) -> Iterator[Record]:
    number = 0
    try:
        for number, feature in enumerate(stream_json(path.open, ijson.items, "features.item"), 1):
            if record := _listed(feature, f"{path}, feature {number}", area):
                yield record
    except (JsonError, UnreadableError) as error:
        raise type(error)(f"{path}: {error}") from None
    if not number:
        raise InputError(f"{path} lists no images. It should be a GeoJSON FeatureCollection.")


def _listed(feature: object, where: str, area: shapely.Geometry | None) -> Record | None:
    match feature:
        case {"geometry": {"coordinates": [float(lon), float(lat), *_]}} if area and not shapely.intersects_xy(
            area, lon, lat
        ):
            return None
        case {"properties": {"id": int(uid) | str(uid)} as properties} if str(uid).isdecimal():
            return dict(properties)
    raise InputError(f"{where} has no property `id` with the whole number that names a Mapillary image.")


def _store(run: Ingestion, tile: str, listed: Iterable[Record], is_whole: bool = True) -> None:
    rows = (
        {
            "uid": str(properties["id"]),
            "captured_at": time_of(properties.get("captured_at")),
            "organization": storable(str(properties.get("organization_id") or "")) or None,
        }
        for properties in listed
    )
    with (db := run.stores.db).transaction():
        db.execute("mapillary.prepare_listing")
        db.copy("incoming_listing", rows)
        db.execute(
            "mapillary.replace_listing", region=run.region.id, source=run.source_id, tile=tile, is_whole=is_whole
        )

"""Revises a source's stored photos by the rules that take more than one photo's tags.

Each rule starts from `image.tags`, so its outcome does not depend on the order in which photos came.
"""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from urbanloc.errors import InputError, NotFoundError
from urbanloc.ingest import images
from urbanloc.ingest.altitudes import convert_stored
from urbanloc.ingest.run import TAGS_UPDATED, Ingestion
from urbanloc.ingest.tags import VERSION, PhotoTags, read_tags
from urbanloc.ingest.tags.clock import clock_offsets
from urbanloc.storage.database import Row
from urbanloc.vision.priors import SENSORS

MIN_ZERO_HEADINGS = 5  # So many photos that all face exactly north, and state no tilt, have no compass.
SHORE_M = 20.0  # An altitude of exactly 0 is a measurement only among others that are this close to it.
JOURNEY_DEG = 1.0  # Photos this far apart may be in different time zones.

_GIVEN_WITH = {
    "camera_params": ("camera_model", "camera_source"),
    "lon": ("lat", "accuracy_m"),
    "lat": ("lon", "accuracy_m"),
    "heading": ("accuracy_deg",),
}


def revise(run: Ingestion) -> None:
    """Call it once the source's photos are all stored, and before they are placed."""
    _set_times(run)
    run.stores.db.execute("tags.drop_constant_headings", source=run.source_id, at_least=MIN_ZERO_HEADINGS)
    run.stores.db.execute("tags.drop_zero_altitudes", source=run.source_id, shore=SHORE_M)
    convert_stored(run.stores.db, run.region, run.report.warn)


def read_outdated(run: Ingestion, rows: Mapping[str, Collection[str]]) -> None:
    """Reads again, from the blob store, the photos that an older version read. `rows` are those of `cameras.csv`."""

    def read(image: Row) -> PhotoTags | Exception:
        try:
            return read_tags(run.stores.blobs.get(image.blob))
        except (InputError, NotFoundError) as error:
            return error

    db, after = run.stores.db, 0
    with ThreadPoolExecutor() as threads:
        while batch := db.rows("tags.outdated", source=run.source_id, version=VERSION, after=after):
            readings, after = list(threads.map(read, batch)), batch[-1].id
            with db.transaction():
                for image, tags in zip(batch, readings, strict=True):
                    if isinstance(tags, Exception):
                        run.report.warn(f"The tags of {image.name} could not be read again: {tags}")
                    elif images.store(run, [_with_tags(image, tags, rows.get(image.name, ()))])[0][1] == "updated":
                        run.report.counts[TAGS_UPDATED] += 1


def _with_tags(image: Row, tags: PhotoTags, listed: Collection[str]) -> dict[str, Any]:
    """Keeps what `cameras.csv` gave. A row that has gone since still shows in the columns that differ from the tags."""
    old = PhotoTags(**image.tags).columns()
    old["accuracy_m"] = old["accuracy_m"] or SENSORS.gnss_m
    given = {name for name, value in old.items() if name in listed or getattr(image, name) not in (value, None)}
    given -= {"width", "height"}
    given |= {follower for leader, followers in _GIVEN_WITH.items() if leader in given for follower in followers}
    record = tags.columns() | {name: getattr(image, name) for name in (*given, "sequence", "uid", "name")}
    return record | {"tags": tags.model_dump(mode="json") | {"overridden": sorted(given)}}


def _set_times(run: Ingestion) -> None:
    rows = np.fromiter(map(tuple, run.stores.db.stream("tags.clocks", source=run.source_id)), "i8, i8, f8, f8, f8")
    ids, cameras, local, gps, lon = (rows[field] for field in rows.dtype.names or ())
    starts = np.flatnonzero((np.diff(cameras) != 0) | (np.abs(np.diff(lon)) > JOURNEY_DEG)) + 1
    offsets = np.concatenate(list(map(clock_offsets, np.split(local, starts), np.split(gps, starts))))
    for part in images.parts(len(ids)):
        run.stores.db.execute("tags.set_times", ids=ids[part].tolist(), offsets=offsets[part].tolist())

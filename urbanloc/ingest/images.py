"""Storing images and their detections, whichever source they come from."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from psycopg import sql

from urbanloc.ingest.outliers import are_beyond_doubt, find_isolated_fixes, find_track_outliers
from urbanloc.ingest.run import Ingestion, IngestReport
from urbanloc.storage.database import as_recordset, query
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import batched
from urbanloc.vision.arrays import Array
from urbanloc.vision.priors import SENSORS

BATCH = 10_000
"""The rows of one statement."""


class Destination(Protocol):
    """The part of an `Ingestion` that a worker can have too."""

    stores: Stores
    region: RegionRecord
    source_id: int
    report: IngestReport


def store(run: Destination, records: Sequence[Mapping[str, Any]]) -> list[tuple[int, str]]:
    """Writes the same columns of `image` for distinct `uid`s. Returns each id, and `added`, `updated` or `unchanged`.

    Call `place` once the source's images are all stored.
    """
    if not records:
        return []
    rows = [
        {**record, "accuracy_m": None if record.get("lon") is None else record.get("accuracy_m") or SENSORS.gnss_m}
        for record in records
    ]
    statement = query("images.store").format(
        columns=sql.SQL(", ").join(map(sql.Identifier, rows[0])),
        excluded=sql.SQL(", ").join(sql.Identifier("excluded", column) for column in rows[0]),
    )
    stored = run.stores.db.rows(statement, rows=as_recordset(rows), region=run.region.id, source=run.source_id)
    by_uid = {uid: (image_id, outcome) for image_id, uid, outcome in stored}
    return [by_uid[row["uid"]] for row in rows]


def place(run: Ingestion) -> None:
    """Give the source's images their positions in the region's frame, all but those whose fix is wild."""
    db = run.stores.db
    db.execute("images.unplace_without_fix", source=run.source_id)
    if without_fix := db.value("images.count_without_fix", source=run.source_id):
        run.report.warn(f"Photos without a GPS position, which will not be mapped: {without_fix}. See cameras.csv.")
    ids, lon, lat, seconds, sequences = _fixes(run, None)
    if not len(ids):
        return
    outliers = find_track_outliers(lon, lat, seconds, sequences)
    for index in np.flatnonzero(find_isolated_fixes(lon, lat)):
        run.uses.add("images")
        outliers[index] |= not db.value("images.has_company", image=int(ids[index]))
    believed = np.flatnonzero(~outliers) if not outliers.all() else np.arange(len(ids))
    middle = believed[np.argsort(lon[believed])[len(believed) // 2]]
    run.settle(lon[middle], lat[middle])
    _set_positions(run, ids, lon, lat, outliers)
    for row in db.stream("images.disbelieved", source=run.source_id):
        run.report.warn(f"{row.name} counts as unlocated: {row.unlocated} ({row.lon:.5f}, {row.lat:.5f})")


def place_added(run: Ingestion, sequences: Collection[str]) -> bool:
    """Does what `place` would after images were added to these sequences, unless that takes the source's other fixes.

    Returns whether it did. That is so unless a fix is suspect, or may vouch for one that was disbelieved.
    """
    ids, lon, lat, seconds, numbers = _fixes(run, list(sequences))
    disbelieved = np.array(run.stores.db.rows("images.disbelieved_fixes", region=run.region.id)).reshape(-1, 2)
    if not (run.region.crs and are_beyond_doubt(lon, lat, seconds, numbers, disbelieved)):
        return False
    if not run.region.frame.is_true_to_scale(lon, lat).all():
        return False
    _set_positions(run, ids, lon, lat, np.zeros(len(ids), bool))
    return True


def _fixes(run: Ingestion, sequences: list[str] | None) -> list[Array]:
    """Returns the ids, longitudes, latitudes, seconds and numbers of sequences, in order of sequence and time."""
    rows = run.stores.db.stream("images.fixes", source=run.source_id, sequences=sequences)
    fixes = np.fromiter(map(tuple, rows), "i8, f8, f8, f8, i8")
    return [fixes[field] for field in fixes.dtype.names or ()]


def parts(count: int) -> list[slice]:
    return [slice(start, start + BATCH) for start in range(0, count, BATCH)]


def _set_positions(run: Ingestion, ids: Array, lon: Array, lat: Array, outliers: Array) -> None:
    frame = run.region.frame
    for part in parts(len(ids)):
        beyond = ~frame.is_true_to_scale(lon[part], lat[part])
        x, y = np.where(outliers[part] | beyond, np.nan, frame.from_lonlat(lon[part], lat[part]))
        columns = {"ids": ids[part], "x": x, "y": y, "beyond": beyond}
        run.stores.db.execute("images.place", **{name: column.tolist() for name, column in columns.items()})


def replace_detections(
    run: Destination,
    detections: Iterable[Mapping[str, Any]],
    images: list[int] | None = None,
    *,
    inspected: Collection[int] = (),
    classes: Collection[str] = (),
) -> None:
    """Make these the source's detections, in all its images or in `images`. Those already there keep their ids.

    Each has the columns `image_id`, `class`, `label`, `score`, `box` and `outline`, and all or none have `attributes`.
    `inspected` are the images that the source searched for objects of `classes`, whether or not it found any. Images
    whose inspection is retired are left as they are.
    """
    db = run.stores.db
    with db.transaction():
        db.execute("images.prepare_detections")
        for batch in batched(detections, BATCH):  # The connection is free while the next are drawn.
            db.copy("incoming_detection", ({**detection, "uid": detection_uid(detection)} for detection in batch))
        counts = db.row("images.replace_detections", source=run.source_id, images=images)
        searched = {"inspected": list(inspected), "classes": sorted(set(classes))}
        db.execute("images.replace_inspections", source=run.source_id, images=images, **searched)
    prefix = "" if images is None else "detections "
    run.report.counts.update({prefix + outcome: count for outcome, count in counts._asdict().items() if count})


def ring_area(ring: Array) -> float:
    return float(abs(ring[:, 0] @ np.roll(ring[:, 1], 1) - ring[:, 1] @ np.roll(ring[:, 0], 1)) / 2)


def detection_uid(detection: Mapping[str, Any]) -> str:
    content = json.dumps([detection[column] for column in ("class", "label", "score", "box", "outline")])
    return hashlib.sha256(content.encode()).hexdigest()[:16]

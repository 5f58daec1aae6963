"""Storing images and their detections, whichever source they come from."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from psycopg import sql

from urbanloc.ingest.outliers import find_isolated_fixes, find_track_outliers
from urbanloc.ingest.run import Ingestion, IngestReport
from urbanloc.storage.database import query
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.priors import SENSORS


class Destination(Protocol):
    """The part of an `Ingestion` that a worker can have too."""

    stores: Stores
    region: RegionRecord
    source_id: int
    report: IngestReport


def store(run: Destination, record: Mapping[str, Any]) -> tuple[int, str]:
    """Write columns of `image`, keyed by `uid`. Returns its id, and `added`, `updated` or `unchanged`.

    Call `place` once the source's images are all stored.
    """
    values = {**record, "region_id": run.region.id, "source_id": run.source_id}
    values["accuracy_m"] = None if record.get("lon") is None else record.get("accuracy_m") or SENSORS.gnss_m
    values["camera_params"] = [float(value) for value in record["camera_params"]]
    statement = query("images.store").format(
        columns=sql.SQL(", ").join(map(sql.Identifier, values)),
        values=sql.SQL(", ").join(map(sql.Placeholder, values)),
        excluded=sql.SQL(", ").join(sql.Identifier("excluded", column) for column in values),
    )
    image_id, outcome = run.stores.db.row(statement, **values)
    return image_id, outcome


def place(run: Ingestion) -> None:
    """Give the source's images their positions in the region's frame, all but those whose fix is wild."""
    db = run.stores.db
    db.execute("images.unplace_without_fix", source=run.source_id)
    if without_fix := db.value("images.count_without_fix", source=run.source_id):
        run.report.warn(f"Photos without a GPS position, which will not be mapped: {without_fix}. See cameras.csv.")
    fixes = np.fromiter(map(tuple, db.stream("images.fixes", source=run.source_id)), "i8, f8, f8, f8, i8")
    if not len(fixes):
        return
    ids, lon, lat, seconds, sequences = (fixes[field] for field in fixes.dtype.names or ())
    outliers = find_track_outliers(lon, lat, seconds, sequences)
    for index in np.flatnonzero(find_isolated_fixes(lon, lat)):
        run.uses.add("images")
        outliers[index] |= not db.value("images.has_company", image=int(ids[index]))
    believed = np.flatnonzero(~outliers) if not outliers.all() else np.arange(len(ids))
    middle = believed[np.argsort(lon[believed])[len(believed) // 2]]
    run.settle(lon[middle], lat[middle])
    beyond = ~run.region.frame.is_true_to_scale(lon, lat)
    x, y = np.where(outliers | beyond, None, run.region.frame.from_lonlat(lon, lat))  # type: ignore[call-overload]
    reasons = np.where(beyond, "its GPS fix is too far from the region", "its GPS fix is far from all the others")
    for start in range(0, len(ids), 10_000):
        part = slice(start, start + 10_000)
        columns = {"ids": ids, "x": x, "y": y, "reasons": reasons}
        db.execute("images.place", **{name: column[part].tolist() for name, column in columns.items()})
    for row in db.stream("images.disbelieved", source=run.source_id):
        run.report.warn(f"{row.name} counts as unlocated: {row.unlocated} ({row.lon:.5f}, {row.lat:.5f})")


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
        db.copy("incoming_detection", ({**detection, "uid": detection_uid(detection)} for detection in detections))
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

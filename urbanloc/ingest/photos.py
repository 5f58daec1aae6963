"""Reads a folder of photos into a region."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import shapely

from urbanloc.errors import InputError
from urbanloc.ingest import images, pixels
from urbanloc.ingest.folder import PhotoFolder
from urbanloc.ingest.options import PhotoOptions
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.stored import BucketError, Stored
from urbanloc.ingest.tags import PhotoTags, read_tags, revision
from urbanloc.storage.database import Row

BATCH = 200


def ingest(run: Ingestion, options: PhotoOptions) -> None:
    folder, db = PhotoFolder(run.listing, options.only), run.stores.db
    if not folder.files:
        raise InputError(f"{run.location} holds no photos ({', '.join(sorted(pixels.SUFFIXES))}).")
    for warning in folder.warnings:
        run.report.warn(warning)
    revision.read_outdated(run, folder.rows)
    names = list(folder.files)
    with ThreadPoolExecutor() as threads:
        for start in range(0, len(names), BATCH):
            batch = names[start : start + BATCH]
            known = {row.name: row for row in db.rows("photos.named", source=run.source_id, names=_valid(batch))}
            changed = [name for name in batch if name not in known or known[name].stamp != _stamp(folder, name)]
            readings = list(threads.map(partial(_read, run, folder, known), changed))
            run.report.counts.update(["unchanged"] * (len(batch) - len(changed)))
            with db.transaction():
                for name, reading in zip(changed, readings, strict=True):
                    if isinstance(reading, InputError):
                        run.report.skip(str(folder.files[name]), reading)
                    else:
                        run.report.counts[_store(run, reading, known.get(name)) if reading else "outside"] += 1
            run.progress("photos", start + len(batch), len(names))
    if run.report.counts.total() == run.report.counts["skipped"]:
        raise InputError(f"No photo in {run.location} can be used. {run.report.problems[-1]}")
    revision.revise(run)
    images.place(run)


def _valid(names: list[str]) -> list[str]:
    return [name for name in names if name == name.encode(errors="replace").decode()]


def _stamp(folder: PhotoFolder, name: str) -> str:
    """Of the file, and after a space, of its row in `cameras.csv`."""
    file = folder.files[name]
    return f"{file.stamp}:{file.touched} {hashlib.sha256(folder.row_text(name).encode()).hexdigest()[:16]}"


def _read(run: Ingestion, folder: PhotoFolder, known: dict[str, Row], name: str) -> dict[str, Any] | InputError | None:
    """The photo's row, its fault, or None if it lies outside the region's area."""
    if not _valid([name]):
        return InputError("its name is not valid text; rename it")
    stamp, data = _stamp(folder, name), None
    try:
        if (old := known.get(name)) and old.stamp.rpartition(" ")[0] == stamp.rpartition(" ")[0]:
            uid, tags = old.uid, PhotoTags(**old.tags)
        else:
            data = folder.read(name)
            uid, tags = hashlib.sha256(data).hexdigest(), read_tags(data)
        photo = folder.describe(name, tags)
    except InputError as error:
        return error
    area = run.region.area
    if area and photo.lon is not None and not shapely.intersects_xy(area, photo.lon, photo.lat):
        return None
    return photo.columns() | {
        "uid": uid,
        "name": name,
        "stamp": stamp,
        "tags": tags.model_dump(mode="json") | {"overridden": photo.overridden},
        "blob": known[name].blob if data is None else run.stores.blobs.put(run.region.prefix, data),
        # Without a clock, only their folder says which photos were taken in a row.
        "sequence": photo.sequence or (photo.device if photo.captured_at else _folder_of(run, name)),
    }


def _folder_of(run: Ingestion, name: str) -> str:
    return str(PurePosixPath(PurePosixPath(run.location).name, name).parent)


def _store(run: Ingestion, record: dict[str, Any], same_name: Row | None) -> str:
    db = run.stores.db
    twin = db.row("photos.with_uid", region=run.region.id, uid=record["uid"])
    if twin and (twin.source_id, twin.name) != (run.source_id, record["name"]):
        original = f"{twin.location}/{twin.name}"
        if _holds(original, record["uid"]):
            run.report.warn(f"{record['name']} is a copy of {original}, which is already in the region")
            run.uses.add("images")
            return "duplicate"
    elif not twin and same_name and _is_same_shot(same_name, record):
        db.execute("photos.change_uid", image=same_name.id, uid=record["uid"])
    return images.store(run, record)[1]


def _holds(url: str, uid: str) -> bool:
    with suppress(InputError, BucketError):
        return hashlib.sha256(Stored.at(url).read(pixels.MAX_BYTES)).hexdigest() == uid
    return False


def _is_same_shot(old: Row, new: dict[str, Any]) -> bool:
    """An edit keeps the time or loses it. With another time, this is a new photo under a reused name."""
    tagged = old.tags["captured_at"], new["tags"]["captured_at"]
    before, after = tagged if all(tagged) else (old.captured_at, new["captured_at"])
    return before is None or after is None or bool(before == after)

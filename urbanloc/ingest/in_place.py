"""Photos that stay in the user's bucket, where they may be replaced or deleted at any time."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from urbanloc.errors import InputError, NotFoundError
from urbanloc.ingest import holds
from urbanloc.ingest.photo_files import PhotoFile
from urbanloc.ingest.photo_reading import THREADS
from urbanloc.ingest.run import PIXELS_REMOVED, Ingestion
from urbanloc.ingest.stored import S3
from urbanloc.storage.blobs import BlobStore
from urbanloc.storage.database import Row
from urbanloc.storage.originals import Original
from urbanloc.storage.work import batched


def check_location(run: Ingestion) -> None:
    if not run.location.startswith(S3):
        raise InputError(f"{run.location} is not on S3, so it cannot be used in place. Leave out --in-place.")
    if f"{run.location}/".startswith(f"{run.stores.store_location.rstrip('/')}/uploads/"):
        raise InputError("An upload is deleted in time, so it cannot be used in place. Leave out --in-place.")


def drop_lost_pixels(run: Ingestion, files: Mapping[str, PhotoFile]) -> None:
    """A photo whose object is gone becomes a record without pixels, so that no build goes on failing to read it."""
    db, total, lost, example = run.stores.db, 0, [], ""
    with ThreadPoolExecutor(THREADS) as threads:
        for batch in batched(db.stream("photos.in_place", source=run.source_id), 1000):
            total += len(batch)
            missed = [row for row in batch if row.is_superseded or not _is_listed(row, files.get(row.name))]
            for row, is_lost in zip(missed, threads.map(partial(_is_lost, run.stores.blobs), missed), strict=True):
                if is_lost:
                    lost.append(row.id)
                    example = example or row.object_url
    if not lost:
        return
    if run.may_hold and holds.is_mass_change(len(lost), total):
        raise holds.Held(f"{len(lost)} of the {total} photos that are used in place were deleted or replaced")
    db.execute("photos.drop_pixels", images=lost)
    run.report.counts[PIXELS_REMOVED] += len(lost)
    run.report.warn(
        f"{len(lost)} photos that are used in place, such as {example}, were deleted or replaced. They keep their "
        "tags and labels. Put the files back, and a refresh restores their pixels."
    )


def _is_listed(row: Row, file: PhotoFile | None) -> bool:
    return file is not None and file.url == row.object_url and row.stamp.startswith(f"{file.stamp}:")


def _is_lost(blobs: BlobStore, row: Row) -> bool:
    original = Original(row.object_url, row.object_version)
    if blobs.has(row.blob) or original.is_kept_as_version():
        return False
    try:
        original.read(row.uid)
    except NotFoundError:
        return True
    return False

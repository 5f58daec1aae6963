"""Reads a folder of photos and videos into a region."""

import hashlib
from collections import Counter
from collections.abc import Container, Iterable, Iterator

from urbanloc.errors import InputError, WorkerError
from urbanloc.ingest import images, in_place, pixels
from urbanloc.ingest.coordinates import FromCrs
from urbanloc.ingest.disk_maps import DiskDict
from urbanloc.ingest.distribute import distribute
from urbanloc.ingest.folder import PhotoFolder, row_text
from urbanloc.ingest.listing import as_text
from urbanloc.ingest.options import HeightOptions, PhotoOptions, named_tracks
from urbanloc.ingest.photo_files import VIDEO_SUFFIXES
from urbanloc.ingest.photo_reading import Deleted, Entry, Known, ReadTask, files_of, read_photos
from urbanloc.ingest.photo_rows import PhotoRows
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.tags import revision
from urbanloc.ingest.unread import unread_warnings
from urbanloc.storage.work import Workers, batched

TASK_PHOTOS, TASK_BYTES = 200, 2**26
"""A task's photos are in a worker's memory together, and are committed together."""
FEW_TASKS = 2
"""So little is read sooner than a cluster's workers start."""


def ingest(run: Ingestion, options: PhotoOptions) -> None:
    if options.in_place:
        in_place.check_location(run)
    to_lonlat = FromCrs(run, HeightOptions(**options.values_of(HeightOptions)))
    folder, db = PhotoFolder(run.listing, options.only, to_lonlat), run.stores.db
    given = named_tracks(options.model_dump())
    unread = unread_warnings((path for path in folder.others if path not in given), "photos")
    if not folder.files and not folder.videos:
        causes = "".join(f"\n{cause}" for cause in (*(f"{path}: {fault}" for path, fault in folder.faults), *unread))
        suffixes = ", ".join((*sorted(pixels.SUFFIXES), *VIDEO_SUFFIXES))
        raise InputError(as_text(f"{run.location} holds no photos or videos ({suffixes}).{causes}"))
    for path, fault in folder.faults:
        run.report.skip(path, fault)
    for warning in (*folder.warnings, *unread):
        run.report.warn(warning)
    revision.read_outdated(run, folder.rows)
    changed = _read_changed(run, folder, options.in_place)
    if folder.videos or folder.tracks or given:
        _read_with_tracks(run, folder, options, to_lonlat, changed)
    if run.report.problems and run.report.counts.total() == run.report.counts["skipped"]:
        raise InputError(f"No photo in {run.location} can be used. {run.report.problems[-1]}")
    in_place.drop_lost_pixels(run, folder.files)
    revision.revise(run)
    images.place(run)
    own_arms = {name: each.lever_arm for name, each in options.files.items()}
    db.execute("images.set_lever_arms", source=run.source_id, shared=list(options.lever_arm or ()), own=own_arms)


def _read_with_tracks(
    run: Ingestion, folder: PhotoFolder, options: PhotoOptions, to_lonlat: FromCrs, changed: Container[str]
) -> None:
    """Its imports are slow, and a folder of plain photos needs none of them."""
    from urbanloc.ingest.tracks.geotag import geotag
    from urbanloc.ingest.tracks.sources import TrackSources

    tracks = TrackSources(folder, options, run.report.warn, to_lonlat)
    if folder.videos:
        from urbanloc.ingest.video.source import ingest_videos

        ingest_videos(run, folder, options, tracks)
    if moved := sum(name in folder.files and name not in changed for name in geotag(run, options, tracks)):
        run.report.counts += Counter(updated=moved, unchanged=-moved)


def _read_changed(run: Ingestion, folder: PhotoFolder, is_in_place: bool) -> Container[str]:
    """Returns their names. All are found before any is committed, so the workers' pace cannot affect the result."""
    changed = DiskDict((entry.name, entry) for entry in _find_changed(run, folder, is_in_place))
    deleted = Deleted(run.stores.db.rows("deleted_photos.list", region=run.region.id))
    rows, total = PhotoRows(run, folder.files), len(folder.files)
    done = total - len(changed)

    def read(groups: Iterable[list[Entry]], count: int, workers: Workers | None) -> list[Entry]:
        """Returns the photos that were read together with one that kills workers."""
        nonlocal done
        suspects = []
        tasks = (ReadTask(run.region, run.location, is_in_place, deleted, entries) for entries in groups)
        for task, outcomes in distribute(run.stores, workers, read_photos, tasks, count, files_of):
            if isinstance(outcomes, WorkerError) and len(task.entries) > 1:
                suspects += task.entries
                continue
            if isinstance(outcomes, Exception) and not isinstance(outcomes, WorkerError):
                raise outcomes
            rows.commit(task.entries, [outcomes] if isinstance(outcomes, WorkerError) else outcomes)
            run.progress("photos", done := done + len(task.entries), total)
        return suspects

    count = sum(1 for _ in _grouped(changed.values()))
    suspects = read(_grouped(changed.values()), count, run.workers if count > FEW_TASKS else None)
    read(([entry] for entry in suspects), len(suspects), run.workers)
    return changed


def _find_changed(run: Ingestion, folder: PhotoFolder, is_in_place: bool) -> Iterator[Entry]:
    """A stamp is that of the file, and after a space, of its row in `cameras.csv`."""
    for batch in batched(folder.files.items(), 1000):
        rows = run.stores.db.rows("photos.named", source=run.source_id, names=[name for name, _ in batch])
        known = {name: Known(*columns) for name, *columns in rows}
        for name, file in batch:
            old, row, own = known.get(name), folder.rows.get(name), f"{file.stamp}:{file.touched}"
            stamp = f"{own} {hashlib.sha256(row_text(row).encode()).hexdigest()[:16]}"
            has_pixels = old is not None and old.blob is not None and (is_in_place or not old.object_url)
            if old and has_pixels and old.stamp == stamp:
                run.report.counts["unchanged"] += 1
            else:
                is_opened = not (old and has_pixels and old.stamp.rpartition(" ")[0] == own)
                yield Entry(name, file, stamp, row or {}, old, is_opened)


def _grouped(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    group: list[Entry] = []
    size = 0
    for entry in entries:
        own = entry.file.size * entry.is_opened
        if group and (len(group) == TASK_PHOTOS or size + own > TASK_BYTES):
            yield group
            group, size = [], 0
        group.append(entry)
        size += own
    if group:
        yield group

"""Batch localization as a job. Local photos travel through the store, and the results are rows of `localization`."""

from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import IO

import geopandas as gpd

from urbanloc.errors import InputError, SetupError
from urbanloc.ingest.cameras_csv import FILE_NAME
from urbanloc.jobs.localize import run
from urbanloc.jobs.localize.queries import Photo, QueryReader, list_photos
from urbanloc.jobs.queue import uploads
from urbanloc.jobs.queue.records import Call, JobReport
from urbanloc.jobs.requests.localize import Localize
from urbanloc.jobs.session import Session
from urbanloc.storage.database import Database


def check(session: Session, request: Localize) -> None:
    """So that a mistake is refused at submission."""
    QueryReader(session.stores.db, region := session.region(request.region), request)
    run.new_batch(session.stores, region, request)


def through_store(session: Session, call: Call) -> Call:
    """Copies each local photo, video, track and `cameras.csv` to an upload, under its whole path."""
    from urbanloc.ingest.tracks.sources import list_tracks

    paths, track = [Path(path) for path in call.paths if "://" not in path], call.options.get("track")
    tracks = [Path(file.url) for file in list_tracks(track)] if track and "://" not in track else []
    if not paths and not tracks:
        return call
    photos = [path for photo in list_photos(paths) for path in _files_of(photo)] if paths else []
    photos = list(dict.fromkeys([*photos, *tracks]))
    roots = {path.parent if path.is_file() else path for path in paths}
    folders = {folder for photo in photos for folder in photo.parents if roots & {folder, *folder.parents}}
    tables = [path for folder in folders for path in folder.iterdir() if path.name.casefold() == FILE_NAME]

    def files() -> Iterator[tuple[str, IO[bytes]]]:
        for done, path in enumerate([*photos, *tables], 1):
            try:
                file = path.open("rb")
            except OSError as error:
                raise InputError(f"Cannot read {path}: {error.strerror}.") from None
            with file:
                if done > len(photos):  # It may name its photos by their whole paths.
                    yield str(path).lstrip("/"), BytesIO(file.read().replace(f"{path.parent}/".encode(), b""))
                else:
                    yield str(path).lstrip("/"), file
            session.progress("upload", done, len(photos) + len(tables))

    stores, copied = session.stores, {*photos, *folders}
    root = uploads.location(stores, uploads.add(stores, files()))
    moved = [path if "://" in path else root + path for path in call.paths if "://" in path or Path(path) in copied]
    options = call.options | ({"track": f"{root}{track}"} if tracks else {})
    return call.model_copy(update={"paths": moved, "options": options, "copied_to": root})


def _files_of(photo: Photo) -> list[Path]:
    if (video := (folder := photo.folder).videos.get(photo.key)) is None:
        return [folder.paths[photo.key]]
    return [Path(file.url) for file in (video, *folder.sidecars.get(photo.key, ()), *folder.tracks)]


def localize(session: Session, request: Localize, job: int, copied_to: str | None) -> JobReport:
    stores = session.stores
    stores.db.execute("jobs.forget_results", job=job)
    found = request.run(session)
    # Photos of one name are told apart by their whole paths, which are to be those that the user gave.
    stores.db.execute("jobs.rename_results", job=job, prefix=copied_to)
    if len(rows := stores.db.rows("jobs.results", job=job)) != len(found):
        raise SetupError("The connection to the database broke, and results were lost.")
    problems = [f"{row.name}: {row.reason}" for row in rows if row.method is None]
    return JobReport(complete=not problems, counts=Counter(row.status for row in rows), problems=problems[:1000])


def results(db: Database, job: int) -> gpd.GeoDataFrame:
    if not (rows := db.rows("jobs.results", job=job)):
        raise InputError(f"The results of job {job} were removed with their region.")
    return run.to_table([row._asdict() for row in rows])

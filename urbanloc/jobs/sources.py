"""Reads sources into a region, and removes them."""

from collections.abc import Iterable
from typing import Any

from urbanloc.errors import InputError, NotFoundError
from urbanloc.ingest.run import IngestReport
from urbanloc.ingest.sources import Refresh, Source, SourceReader
from urbanloc.jobs.session import Session


def list_sources(session: Session, region: str) -> list[dict[str, Any]]:
    return [row._asdict() for row in session.stores.db.rows("regions.sources", region=session.region(region).id)]


def ingest(session: Session, region: str, sources: Iterable[Source], refresh: Refresh | None = None) -> IngestReport:
    """A bad source among several is reported, and the rest go in."""
    errors, listed = [], list(sources)
    with session.workers() as workers:
        reader = SourceReader(session.stores, workers, session.progress, region, IngestReport(), refresh)
        for source in listed:
            try:
                reader.read(source)
            except InputError as error:
                errors.append(error)
        reader.report.add_failures(errors, None if refresh else len(listed))
        if not refresh and any(source.kind in ("dsm", "lidar") for source in listed):
            _raise_footprints(session, region, reader.report)
    return reader.report


def remove_source(session: Session, region: str, source_id: int) -> None:
    from urbanloc.ingest.inventory import update_inventory
    from urbanloc.jobs.build.run import exclusively

    db, record = session.stores.db, session.region(region)
    with exclusively(db, record), db.transaction():
        if not db.row("regions.remove_source", region=record.id, source=source_id):
            raise NotFoundError(f"The region {region} has no source {source_id}. See `urbanloc source list`.")
        db.execute("sources.unsettle", region=record.id)  # Another source may hold the same photos.
        update_inventory(session.stores, record)
    session.stores.collect(record)


def delete_photo(session: Session, region: str, photo: str) -> str:
    """Returns its name."""
    from urbanloc.jobs.build.run import exclusively

    db, record = session.stores.db, session.region(region)
    with exclusively(db, record), db.transaction():
        if not (found := db.rows("deleted_photos.find", region=record.id, photo=photo)):
            raise NotFoundError(f"The region {region} has no photo {photo!r}. The view `cameras` lists their names.")
        if len(found) > 1:
            raise InputError(f"{photo} names several photos. Give one's id: {', '.join(str(row.id) for row in found)}.")
        for step in ("note", "forget", "delete"):
            db.execute(f"deleted_photos.{step}", region=record.id, image=found[0].id)
        db.execute("deleted_photos.release_blobs", prefix=str(record.prefix))
    session.stores.collect(record)
    return str(found[0].name)


def _raise_footprints(session: Session, region: str, report: IngestReport) -> None:
    """New heights move the footprints that stand on them, so the order of ingests does not matter."""
    db, region_id = session.stores.db, session.region(region).id
    stamp = db.value("sources.state_of_heights", region=region_id)
    for source in db.rows("buildings.sources_with_footprints", region=region_id, heights_stamp=stamp):
        try:
            again = ingest(session, region, [Source("buildings", source.location, source.options)])
            report.counts["buildings updated"] += again.counts["added"] + again.counts["updated"]
        except InputError as error:
            report.warn(f"The footprints of {source.location} keep their old heights. {error}")

"""A refresh: read a region's sources again, and build what is stale. It can be held, and rolled back."""

from dataclasses import dataclass

from urbanloc.ingest.run import READERS, IngestReport
from urbanloc.ingest.sources import Refresh, Source
from urbanloc.jobs.build.run import BuildOrder, BuildReport, build, exclusively
from urbanloc.jobs.session import Session
from urbanloc.jobs.sources import ingest, list_sources
from urbanloc.storage import history


@dataclass
class RefreshReport:
    read: IngestReport
    built: BuildReport
    successful: bool
    """Every source was reached, nothing was held, and no unit failed. A skipped file does not count against it."""


def refresh_sources(session: Session, region: str, accept: bool) -> IngestReport:
    db = session.stores.db
    with history.new_checkpoint(db, session.region(region).id) as checkpoint:
        report = _read_again(session, region, Refresh(checkpoint, accept))
        if not report.held:
            db.execute("history.finish", checkpoint=checkpoint)
    return report


def refresh(session: Session, name: str, retry_failed: bool, accept: bool) -> RefreshReport:
    db, region = session.stores.db, session.region(name)
    with exclusively(db, region):  # While another build runs, this is refused before any source is asked.
        started = db.value("schedules.now")
    with history.new_checkpoint(db, region.id) as checkpoint:
        read = _read_again(session, name, Refresh(checkpoint, accept))
        inputs = {outcome: count for outcome, count in read.counts.items() if count and outcome != "unchanged"}
        if read.held:  # The other sources' news waits too, since it may rest on what is held, as photos do on labels.
            db.execute("build.note_held_sources", region=region.id, inputs=inputs, held=" ".join(read.held))
            return RefreshReport(read, BuildReport(held="A source is held, so the old map stays."), False)
        unread = db.rows("schedules.unread_sources", region=region.id, since=started)
        if unread and read.complete:
            read.problems += [f"{source.location}: it could not be read" for source in unread]
        built = build(session, session.region(name), BuildOrder((), retry_failed, accept, checkpoint, inputs))
    if successful := not (unread or built.held or any(stage.failed for stage in built.stages)):
        db.execute("schedules.mark_refreshed", region=region.id)
    return RefreshReport(read, built, successful)


def _read_again(session: Session, region: str, refresh: Refresh) -> IngestReport:
    named = (source for source in list_sources(session, region) if source["folder_id"] is None)
    ordered = sorted(named, key=lambda source: list(READERS).index(source["kind"]))
    return ingest(session, region, (Source(s["kind"], s["location"], s["options"]) for s in ordered), refresh)

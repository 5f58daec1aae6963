"""A refresh: read a region's sources again, then build what is stale."""

from dataclasses import dataclass

from urbanloc.ingest.run import IngestReport
from urbanloc.jobs.build.run import BuildReport, exclusively
from urbanloc.platform.api.region import Region


@dataclass
class RefreshReport:
    read: IngestReport
    built: BuildReport
    successful: bool
    """Every source was reached, and no unit failed. A file that was skipped does not count against it."""


def refresh(region: Region, retry_failed: bool) -> RefreshReport:
    db, region_id = region._session.stores.db, region._record.id
    with exclusively(db, region._record):  # While another build runs, this is refused before any source is asked.
        started = db.value("schedules.now")
    read = region.refresh()
    unread = db.rows("schedules.unread_sources", region=region_id, since=started)
    if unread and read.complete:
        read.problems += [f"{source.location}: it could not be read" for source in unread]
    built = region.build(retry_failed=retry_failed)
    if successful := not unread and not any(stage.failed for stage in built.stages):
        db.execute("schedules.mark_refreshed", region=region_id)
    return RefreshReport(read, built, successful)

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import pydantic

from urbanloc.jobs.requests import Request
from urbanloc.options import ONE_OR_MORE

if TYPE_CHECKING:
    from urbanloc.ingest.run import IngestReport
    from urbanloc.jobs.build.run import BuildReport
    from urbanloc.jobs.session import Session


class _Products(Request):
    positional = ("only",)

    only: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Make only this: poses, objects, street, ortho or lod. By default, all that the data supports."""

    @pydantic.field_validator("only")
    @classmethod
    def _are_products(cls, only: tuple[str, ...]) -> tuple[str, ...]:
        from urbanloc.jobs.stages.pipeline import stages_for

        stages_for(only)
        return only


class _Retries(Request):
    retry_failed: bool = False
    """Also take up the images that were set aside. Every build tries the other failed units again."""


class Plan(_Products):
    """Say what a build would find stale, and why. Changes nothing."""

    def run(self, session: "Session") -> "BuildReport":
        from urbanloc.jobs.build.run import plan

        return plan(session.stores.db, session.region(self.region), self.only)


class Build(_Retries, _Products):
    """Bring a region's map up to date. Run it again to resume, or to retry what failed."""

    def run(self, session: "Session") -> "BuildReport":
        from urbanloc.jobs.build.run import build

        return build(session, session.region(self.region), self.only, self.retry_failed)


class RefreshSources(Request):
    """Read every source again, for what is new. One that cannot be reached is reported, and loses nothing."""

    def run(self, session: "Session") -> "IngestReport":
        from urbanloc.jobs.sources import refresh_sources

        return refresh_sources(session, self.region)


@dataclass
class RefreshReport:
    read: "IngestReport"
    built: "BuildReport"
    successful: bool
    """Every source was reached, and no unit failed. A file that was skipped does not count against it."""


class Refresh(_Retries):
    """Read a region's sources again, and build what is stale, as its schedule does."""

    def run(self, session: "Session") -> RefreshReport:
        from urbanloc.jobs.build.run import exclusively

        db, region = session.stores.db, session.region(self.region)
        with exclusively(db, region):  # While another build runs, this is refused before any source is asked.
            started = db.value("schedules.now")
        read = RefreshSources(**self.values_of(RefreshSources)).run(session)
        unread = db.rows("schedules.unread_sources", region=region.id, since=started)
        if unread and read.complete:
            read.problems += [f"{source.location}: it could not be read" for source in unread]
        built = Build(**self.values_of(Build)).run(session)
        if successful := not unread and not any(stage.failed for stage in built.stages):
            db.execute("schedules.mark_refreshed", region=region.id)
        return RefreshReport(read, built, successful)

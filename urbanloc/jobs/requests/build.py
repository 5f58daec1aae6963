from typing import TYPE_CHECKING, Annotated

import pydantic

from urbanloc.jobs.requests import Request
from urbanloc.options import ONE_OR_MORE

if TYPE_CHECKING:
    from urbanloc.ingest.run import IngestReport
    from urbanloc.jobs.build.rollback import RollbackReport
    from urbanloc.jobs.build.run import BuildReport
    from urbanloc.jobs.refresh import RefreshReport
    from urbanloc.jobs.session import Session


class _Products(Request):
    positional = ("only",)

    only: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Make only this: poses, objects, street, ortho, lod or blur. By default, all but a first lod."""

    @pydantic.field_validator("only")
    @classmethod
    def _are_products(cls, only: tuple[str, ...]) -> tuple[str, ...]:
        from urbanloc.jobs.stages.pipeline import stages_for

        stages_for(only)
        return only


class _Accepts(Request):
    accept: bool = False
    """Accept a large change that was held because it looks like an accident."""


class _Retries(_Accepts):
    retry_failed: bool = False
    """Also retry the photos that failed before. Failed tiles are always retried."""


class Plan(_Products):
    """Say what a build would find stale, and why. Changes nothing."""

    def run(self, session: "Session") -> "BuildReport":
        from urbanloc.jobs.build.run import plan

        return plan(session.stores.db, session.region(self.region), self.only)


class Build(_Retries, _Products):
    """Bring a region's map up to date. Run it again to resume, or to retry what failed."""

    def run(self, session: "Session") -> "BuildReport":
        from urbanloc.jobs.build.run import BuildOrder, build

        return build(session, session.region(self.region), BuildOrder(self.only, self.retry_failed, self.accept))


class RefreshSources(_Accepts):
    """Read every source again for new data. A source that cannot be reached is reported, and its data is kept."""

    def run(self, session: "Session") -> "IngestReport":
        from urbanloc.jobs.refresh import refresh_sources

        return refresh_sources(session, self.region, self.accept)


class Refresh(_Retries):
    """Read a region's sources again, and build what is stale, as its schedule does."""

    def run(self, session: "Session") -> "RefreshReport":
        from urbanloc.jobs.refresh import refresh

        return refresh(session, self.region, self.retry_failed, self.accept)


class Rollback(Request):
    """Return a region to its map and inputs before the last refresh that changed it. Ids and reviews are kept."""

    def run(self, session: "Session") -> "RollbackReport":
        from urbanloc.jobs.build.rollback import roll_back

        return roll_back(session.stores, session.region(self.region))

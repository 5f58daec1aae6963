from datetime import datetime

from urbanloc.errors import NotFoundError
from urbanloc.jobs.queue.records import Schedule
from urbanloc.jobs.session import Session
from urbanloc.storage import regions


class Schedules:
    """When each region is refreshed. A runner fires them: see `Jobs.runner`."""

    def __init__(self, session: Session) -> None:
        self._db = session.stores.db

    def set(self, region: str, cron: str, time_zone: str = "UTC") -> Schedule:
        """Refresh a region whenever the clocks of `time_zone` match `cron`, in place of any earlier schedule."""
        from urbanloc.jobs.queue.cron import check, next_run

        db, cron = self._db, " ".join(cron.split())
        check(cron, time_zone)
        first = next_run(cron, time_zone, db.value("schedules.now"))
        db.execute("schedules.set", region=regions.get(db, region).id, cron=cron, time_zone=time_zone, next_run=first)
        return self.get(region)

    def get(self, region: str) -> Schedule:
        if not (row := self._db.row("schedules.list", region=regions.get(self._db, region).id)):
            raise NotFoundError(f"The region {region} has no schedule.")
        return Schedule(**row._asdict())

    def remove(self, region: str) -> None:
        if not self._db.row("schedules.remove", region=regions.get(self._db, region).id):
            raise NotFoundError(f"The region {region} has no schedule.")

    def last_refreshes(self) -> dict[str, datetime | None]:
        """When each region's last successful refresh ended, whether or not it has a schedule."""
        return dict(self._db.rows("schedules.last_refreshes"))

    def list(self) -> list[Schedule]:
        return [Schedule(**row._asdict()) for row in self._db.rows("schedules.list", region=None)]

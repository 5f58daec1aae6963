"""What every runner does between jobs. Any number of them may do it at once."""

from datetime import datetime

from urbanloc.jobs.queue import cron, uploads
from urbanloc.jobs.queue.calls import enqueue
from urbanloc.jobs.queue.records import Call
from urbanloc.storage.database import Database
from urbanloc.storage.stores import Stores

HISTORY_DAYS = 90


def tick(db: Database) -> None:
    db.execute("jobs.recover")
    fire_schedules(db, db.value("schedules.now"))


def fire_schedules(db: Database, now: datetime) -> None:
    """The next run is counted from `now`, so all the runs that downtime missed become one."""
    with db.transaction():
        for due in db.rows("schedules.due", now=now):
            if not db.value("jobs.pending", region=due.name, kind="refresh", statuses=["queued"]):
                enqueue(db, due.name, Call(method="refresh"))
            db.execute("schedules.advance", region=due.region_id, next_run=cron.next_run(due.cron, due.time_zone, now))


def sweep(stores: Stores) -> None:
    stores.db.execute("jobs.forget_old", days=HISTORY_DAYS)
    for unused in stores.db.rows("jobs.unused_uploads"):
        uploads.remove(stores, unused.id)

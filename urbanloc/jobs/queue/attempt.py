"""One attempt at a job, in a child of the runner."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from threading import Event, Thread

import psycopg

from urbanloc.errors import BusyError, InputError, NotFoundError, SetupError, UrbanlocError
from urbanloc.jobs.environment import read_settings
from urbanloc.jobs.queue import work
from urbanloc.jobs.queue.records import Call, JobReport, Status
from urbanloc.jobs.session import Cluster, Session
from urbanloc.storage.database import Database, storable

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 0.5
BUSY_SECONDS = 5
MAX_ERROR_CHARACTERS = 4000
_WAITING = "waiting for another build"


class Attempt:
    def __init__(self, job: int, lease: str, abandon: Callable[[], None]) -> None:
        """`abandon` is called from another thread if the job's lease stops being this attempt's."""
        self._job, self._key, self._abandon = job, {"job": job, "lease": lease}, abandon
        self._stages: dict[str, tuple[int, int | None]] = {}
        self._is_over = Event()

    def run(self, cluster: Cluster) -> str | None:
        """Returns why the job is to be tried again, or None if its outcome is stored."""
        try:
            with closing(Session(read_settings(), cluster, self._advance)) as session:
                self._work_and_record(session)
        except (UrbanlocError, psycopg.OperationalError) as error:
            return str(storable(str(error)))[:MAX_ERROR_CHARACTERS]
        except Exception as error:
            log.exception("It failed")
            return str(storable(f"{type(error).__name__}: {error}"))[:MAX_ERROR_CHARACTERS]
        return None

    def _work_and_record(self, session: Session) -> None:
        db = session.stores.db
        if not (job := db.row("jobs.enter", **self._key)):
            return
        Thread(target=self._report_progress, args=[db.url], daemon=True).start()
        try:
            report = self._work_when_free(session, job.region, Call(**job.call))
        except (InputError, NotFoundError) as error:
            self._finish(db, "failed", error=storable(str(error))[:MAX_ERROR_CHARACTERS])
        else:
            self._finish(db, "succeeded" if report.complete else "partial", report=report)
        finally:
            self._is_over.set()

    def _work_when_free(self, session: Session, region: str, call: Call) -> JobReport:
        """A build that was started without the queue holds the region for as long as it takes."""
        while True:
            try:
                return work.perform(session, self._job, region, call)
            except BusyError:
                self._advance(_WAITING, 0, None)
                time.sleep(BUSY_SECONDS)

    def _advance(self, stage: str, done: int, total: int | None) -> None:
        earlier = {name: counts for name, counts in self._stages.items() if name not in (stage, _WAITING)}
        self._stages = earlier | {stage: (done, total)}

    def _progress(self) -> str:
        return json.dumps([{"stage": s, "done": done, "total": total} for s, (done, total) in self._stages.items()])

    def _finish(self, db: Database, status: Status, report: JobReport | None = None, error: str | None = None) -> None:
        self._is_over.set()
        self._stages.pop(_WAITING, None)
        as_json = report and json.dumps(storable(report.model_dump()))
        db.execute("jobs.finish", **self._key, status=status, error=error, progress=self._progress(), report=as_json)
        log.info("%s", f"{status}: {error}" if error else status)

    def _report_progress(self, url: str) -> None:
        with suppress(psycopg.OperationalError, SetupError), closing(Database(url)) as db:
            while not self._is_over.wait(PROGRESS_SECONDS):
                if not db.row("jobs.set_progress", **self._key, progress=self._progress()):
                    break
        if not self._is_over.is_set():
            self._abandon()

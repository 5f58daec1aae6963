"""Submits jobs, and watches, cancels and retries them."""

import builtins
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, get_args

from urbanloc.errors import BusyError, InputError, NotFoundError, UnavailableError
from urbanloc.jobs.localize.options import ResultOptions
from urbanloc.jobs.outage import Outage
from urbanloc.jobs.queue.records import FailedUnit, Job, JobReport, Status
from urbanloc.jobs.requests import Request
from urbanloc.jobs.session import Session
from urbanloc.jobs.stages.pipeline import stages_for
from urbanloc.storage import regions

if TYPE_CHECKING:
    import geopandas as gpd

FIRST_POLL_SECONDS, POLL_SECONDS = 0.01, 0.5


class JobQueue:
    """Work that outlives the process that asked for it. See docs/jobs.md."""

    def __init__(self, session: Session) -> None:
        self._session, self._db = session, session.stores.db

    def add(self, request: Request, confined: bool = False) -> Job:
        """Check a request, and queue it. One that is `confined` may read only uploads and allowed places."""
        from urbanloc.jobs.queue import calls, confinement, local_files
        from urbanloc.jobs.requests.localize import Localize

        session, region = self._session, request.region
        regions.check_name(region)
        call = calls.to_call(confinement.confine(session, request) if confined else request)
        request = calls.to_request(region, call)
        if isinstance(request, Localize):
            from urbanloc.jobs.queue import batches

            batches.check(session, request)
            call = call if confined else batches.through_store(session, call)
        if confined or call.method != "localize":
            call = local_files.submitted(session, call, request.locations).model_copy(update={"confined": confined})
        # Only an ingest creates a region, but a build may wait for one.
        is_coming = self._db.value("jobs.pending", region=region, kind="ingest", statuses=["queued", "running"])
        if not (call.method.startswith("ingest") or is_coming):
            session.region(region)
        return self.get(calls.enqueue(self._db, region, call))

    def get(self, job: int) -> Job:
        if not (row := self._db.row("jobs.get", job=job if 0 < job < 2**31 else 0)):
            raise NotFoundError(f"There is no job {job}. See `urbanloc jobs`.")
        found = Job(**row._asdict())
        if found.status == "running" and found.kind in ("build", "refresh"):
            found.report = self._failures_so_far(found)
        return found

    def _failures_so_far(self, job: Job) -> JobReport | None:
        region = regions.find(self._db, job.region)
        stages = [stage.name for stage in stages_for(job.call.options.get("only", ()))]
        rows = self._db.rows("build.failures", region=region and region.id, stages=stages)
        failures = [FailedUnit(cause=row.error, **row._asdict()) for row in rows]
        return JobReport(complete=False, failures=failures) if failures else None

    def list(
        self, region: str | None = None, status: str | None = None, limit: int = 50, before: int | None = None
    ) -> builtins.list[Job]:
        """The newest first. For the next page, pass the last id as `before`."""
        if status not in (None, *get_args(Status)):
            raise InputError(f"There is no status {status!r}. Use one of: {', '.join(get_args(Status))}.")
        rows = self._db.rows("jobs.list", region=region, status=status, limit=limit, before=before)
        return [Job(**row._asdict()) for row in rows]

    def counts(self) -> dict[tuple[str, Status], int]:
        """How many jobs there are, by kind and status."""
        return {(kind, status): count for kind, status, count in self._db.rows("jobs.counts")}

    def follow(self, job: int) -> Iterator[Job]:
        """The job each time that it changes, until it has finished."""
        last = self.get(job)
        yield last
        outage, pause = Outage(), FIRST_POLL_SECONDS
        while not last.finished:
            time.sleep(pause := min(1.2 * pause, POLL_SECONDS))
            try:
                now = self.get(job)
            except UnavailableError as error:
                if self._session.server:  # An embedded server comes back at another address.
                    raise
                outage.endure(error)
                continue
            outage.end()
            if now != last:
                yield (last := now)

    def wait(self, job: int) -> Job:
        *_, last = self.follow(job)
        return last

    def cancel(self, job: int) -> Job:
        """Stop a job within seconds. What it has finished is kept, and the map stays as it was last published."""
        if not self._db.row("jobs.cancel", job=self.get(job).id):
            raise BusyError(f"Job {job} has already finished: it is {self.get(job).status}.")
        return self.get(job)

    def retry(self, job: int) -> Job:
        """Queue a job again. A build resumes, and also takes up the images that were set aside."""
        if not self._db.row("jobs.retry", job=self.get(job).id):
            raise BusyError(f"Job {job} is {self.get(job).status}. Retry one that is failed, partial or cancelled.")
        return self.get(job)

    def results(self, job: int, **options: Any) -> "gpd.GeoDataFrame":
        """What `Region.localize` would have returned and written, in the order of the photos' names."""
        from urbanloc.jobs.localize.files import ResultFile
        from urbanloc.jobs.queue import batches

        found = self.get(job)
        if found.kind != "localize":
            raise InputError(f"Job {job} is not a localization, so it has no results.")
        if found.status not in ("succeeded", "partial"):
            raise BusyError(f"Job {job} has no results: it is {found.status}.")
        file, results = ResultFile.if_named(ResultOptions.parse(**options)), batches.results(self._db, job)
        if file:
            file.write(results)
        return results

    def has_runner(self) -> bool:
        return bool(self._db.value("jobs.has_runner"))

    def runner(self, at_once: int = 1) -> AbstractContextManager[None]:
        """Run jobs and fire schedules in the background. On exit, jobs under way are stopped and queued again.

        It runs `at_once` jobs that change a region, each for another region, and as many localizations beside them.
        """
        from urbanloc.jobs.queue.runner import Runner

        return Runner(self._session.settings, self._session.cluster, at_once).in_background()

"""The driver's side of a build: find what is stale, stage by stage, have it computed, and publish."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from urbanloc.errors import BusyError, ModelError, SetupError, UnavailableError
from urbanloc.jobs import outage
from urbanloc.jobs.build.execute import Assignment, check_lease, execute, record_failure
from urbanloc.jobs.build.findings import Finding, findings
from urbanloc.jobs.build.plan import StageReport, plan_stage
from urbanloc.jobs.build.publish import publish_objects
from urbanloc.jobs.session import Session
from urbanloc.jobs.stages.pipeline import stages_for
from urbanloc.jobs.stages.stage import Stage
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Progress, Workers, batched

MIN_ASSIGNMENTS = 16
BRIEF_UNITS = 12
"""A change in one tile makes nine stale."""


class Failure(NamedTuple):
    stage: str
    unit: str
    cause: str
    attempts: int = 1
    node: str | None = None
    is_set_aside: bool = False
    """An image that killed its worker time after time. Builds skip it until it changes, or until `retry_failed`."""


@dataclass
class BuildReport:
    stages: list[StageReport] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        """An image that was set aside counts against only the build that it failed in."""
        return not (any(stage.failed for stage in self.stages) or any(finding.is_problem for finding in self.findings))


def plan(db: Database, region: RegionRecord, products: Collection[str]) -> BuildReport:
    """What is stale today. Building it may make more of the later stages stale."""
    return BuildReport([plan_stage(db, region, stage, adopt=False) for stage in stages_for(products)])


def build(session: Session, region: RegionRecord, products: Collection[str], retry_failed: bool) -> BuildReport:
    """If the database goes away, the build resumes once it is back, and reports what it did from then on."""
    stages, waiting = stages_for(products), outage.Outage()

    def advance(stage: str, done: int, total: int | None) -> None:
        if done:
            waiting.end()
        session.progress(stage, done, total)

    while True:
        try:
            with session.workers() as workers:
                return _build(session.stores, workers, advance, region, stages, retry_failed)
        except UnavailableError as error:
            waiting.endure(error)
            time.sleep(outage.PAUSE_SECONDS)


def _build(
    stores: Stores, workers: Workers, progress: Progress, region: RegionRecord, stages: list[Stage], retry_failed: bool
) -> BuildReport:
    db, names, report = stores.db, [stage.name for stage in stages], BuildReport()
    with exclusively(db, region):
        build_id = db.value("build.start", region=region.id)
        db.execute("build.prune", region=region.id)
        if retry_failed:
            db.execute("build.take_up_again", region=region.id)
        with stores.writing(region):
            for stage in stages:
                started = time.perf_counter()
                report.stages.append(done := plan_stage(db, region, stage, adopt=True))
                try:
                    if done.to_run:
                        _run_stage(db, workers, progress, Assignment(region, build_id, stage.name, []), stage, done)
                except ModelError as error:
                    report.failures.append(Failure(stage.name, "stage", str(error)))
                    done.failed = done.to_run - done.built - done.kept
                done.seconds = time.perf_counter() - started
        with db.transaction():
            check_lease(db, region.id, build_id)
            if "objects" in names:
                publish_objects(db, region, build_id)
            db.execute("build.drop_unneeded", region=region.id, stages=names)
            db.execute("build.flip", region=region.id, stages=names)
            db.execute("build.finish", build=build_id)
    stores.collect()
    report.failures += [Failure(*row) for row in db.rows("build.failures", region=region.id, stages=names)]
    report.findings = list(findings(db, region, names))
    return report


@contextmanager
def exclusively(db: Database, region: RegionRecord) -> Iterator[None]:
    if not db.value("build.try_lock", region=region.id):
        raise BusyError(f"A build of {region.name} is running. Wait for it, or stop it.")
    try:
        yield
    finally:
        db.execute("build.unlock", region=region.id)


def _run_stage(
    db: Database, workers: Workers, progress: Progress, job: Assignment, stage: Stage, report: StageReport
) -> None:
    def run(batches: Iterator[list[int]], count: int) -> None:
        assignments = (replace(job, unit_ids=batch) for batch in batches)
        suspects: list[int] = []
        fatal: list[Exception] = []
        # After a fatal error, the work under way finishes and no more is handed out.
        wanted = takewhile(lambda _: not fatal, assignments)
        is_brief = stage.is_light and report.to_run <= BRIEF_UNITS
        for assignment, result in workers.map(execute, wanted, count, gpu=stage.gpu, is_brief=is_brief):
            if isinstance(result, BusyError | SetupError):
                fatal.append(result)
            elif isinstance(result, Exception):
                unfinished = [row.id for row in db.rows("build.still_stale", ids=assignment.unit_ids)]
                report.built += len(assignment.unit_ids) - len(unfinished)
                if len(assignment.unit_ids) > 1:
                    suspects += unfinished
                else:
                    record_failure(db, job, unfinished, result)
                    report.failed += len(unfinished)
            else:
                report.built += result["built"]
                report.kept += result["kept"]
                report.failed += result["failed"]
            progress(stage.name, report.built + report.kept + report.failed, report.to_run)
        if fatal:
            raise fatal[0]
        if suspects:  # One by one, so that a unit that kills its worker fails alone.
            run(([unit] for unit in suspects), len(suspects))

    progress(stage.name, 0, report.to_run)
    size = max(1, min(stage.batch, report.to_run // MIN_ASSIGNMENTS))
    stale = (row.id for row in db.stream("build.stale", region=job.region.id, stage=stage.name))
    with closing(stale):
        run(batched(stale, size), math.ceil(report.to_run / size))

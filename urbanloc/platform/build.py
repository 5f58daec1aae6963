"""The driver's side of a build: find what is stale, stage by stage, have it computed, and publish."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from typing import NamedTuple

from psycopg import sql

from urbanloc.errors import BusyError, ModelError, SetupError
from urbanloc.jobs import halos
from urbanloc.jobs.execute import Assignment, check_lease, execute, record_failure
from urbanloc.jobs.findings import Finding, findings
from urbanloc.jobs.pipeline import stages_for
from urbanloc.jobs.publish import publish_objects
from urbanloc.jobs.settings import parse_settings
from urbanloc.jobs.stage import Stage
from urbanloc.storage.database import Database, query
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Progress, Workers

MIN_ASSIGNMENTS = 16
_KEY_COLUMNS = {"image": ["image_id"], "tile": ["level", "x", "y"], "region": []}
_NOT_NEEDED = "no longer needed"


@dataclass
class StageReport:
    stage: str
    up_to_date: int
    stale: dict[str, int]
    """How many units are stale, by reason."""
    built: int = 0
    kept: int = 0
    """Computed again, with a result so near the last that the last was kept."""
    failed: int = 0
    seconds: float = 0.0

    @property
    def to_run(self) -> int:
        return sum(count for reason, count in self.stale.items() if reason != _NOT_NEEDED)


class Failure(NamedTuple):
    stage: str
    unit: str
    cause: str


@dataclass
class BuildReport:
    stages: list[StageReport] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.failures and not any(finding.is_problem for finding in self.findings)


def plan(db: Database, region: RegionRecord, products: Collection[str]) -> BuildReport:
    """What is stale today. Building it may make more of the later stages stale."""
    return BuildReport([_plan_stage(db, region, stage) for stage in stages_for(products)])


def build(
    stores: Stores, workers: Workers, progress: Progress, region: RegionRecord, products: Collection[str]
) -> BuildReport:
    db, stages, report = stores.db, stages_for(products), BuildReport()
    names = [stage.name for stage in stages]
    with exclusively(db, region):
        build_id = db.value("build.start", region=region.id)
        pruned = db.execute("build.prune", region=region.id).rowcount
        with stores.writing(region):
            for stage in stages:
                started = time.perf_counter()
                report.stages.append(done := _plan_stage(db, region, stage))
                db.execute("build.adopt_plan", region=region.id, stage=stage.name)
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
            pruned += db.execute("build.drop_unneeded", region=region.id, stages=names).rowcount
            db.execute("build.flip", region=region.id, stages=names)
            db.execute("build.finish", build=build_id)
        if pruned:
            stores.collect(region)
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


def _plan_stage(db: Database, region: RegionRecord, stage: Stage) -> StageReport:
    for (table,) in db.rows("build.analyze"):
        db.execute(sql.SQL("analyze {}").format(sql.Identifier(table)))
    settings = parse_settings(region.settings)
    keys = [sql.Identifier(column) for column in _KEY_COLUMNS[stage.scope]]
    statement = query("build.plan").format(
        columns=sql.SQL(", ").join([*keys, sql.Identifier("inputs")]),
        selection=sql.SQL(", ").join([*keys, sql.SQL("inputs || %(constants)s")]),
        plan=sql.SQL(query(f"{stage.name}.plan").as_string().rstrip().removesuffix(";")),
    )
    constants = {"version": stage.version} | settings.model_dump(include=set(stage.settings))
    parameters = settings.model_dump() | halos.AS_PARAMETERS | {"region": region.id, "level": settings.level}
    db.execute("build.prepare_plan")
    db.execute(statement, constants=constants, **parameters)
    db.execute("build.analyze_plan")
    reasons = dict(db.rows("build.reasons", region=region.id, stage=stage.name))
    return StageReport(stage.name, reasons.pop(None, 0), reasons)


def _run_stage(
    db: Database, workers: Workers, progress: Progress, job: Assignment, stage: Stage, report: StageReport
) -> None:
    def run(batches: Iterator[list[int]], count: int) -> None:
        assignments = (replace(job, unit_ids=batch) for batch in batches)
        suspects: list[int] = []
        fatal: list[Exception] = []
        # After a fatal error, the work under way finishes and no more is handed out.
        for assignment, result in workers.map(execute, takewhile(lambda _: not fatal, assignments), count, stage.gpu):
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
        run(iter(lambda: list(islice(stale, size)), []), math.ceil(report.to_run / size))

"""The driver's side of a build: find what is stale, stage by stage, have it computed, and publish."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from urbanloc.errors import BusyError, ModelError, SetupError, UnavailableError
from urbanloc.ingest.holds import Held, describe_loss, is_mass_change
from urbanloc.ingest.inventory import update_inventory
from urbanloc.ingest.run import TAGS_UPDATED
from urbanloc.jobs import outage
from urbanloc.jobs.build.execute import Assignment, check_lease, execute, record_failure
from urbanloc.jobs.build.findings import Finding, findings
from urbanloc.jobs.build.learning import learning_cost
from urbanloc.jobs.build.pace import Pace
from urbanloc.jobs.build.plan import StageReport, plan_stage
from urbanloc.jobs.build.publish import MapChanges, publish_objects
from urbanloc.jobs.session import Session
from urbanloc.jobs.settings import parse_settings
from urbanloc.jobs.stages.pipeline import stages_for
from urbanloc.jobs.stages.stage import Stage
from urbanloc.storage import history, reader_role
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Progress, Workers, batched
from urbanloc.vision import threads

MIN_ROUNDS = 2
"""Each worker gets at least so many batches, so that one that is done early can take another's."""
CLUSTER_WORKERS = 8
"""A cluster's size changes, so small stages are split as if for this many workers."""
BRIEF_UNITS = 12
"""A change in one tile makes nine stale."""
SHARE_OF_MAP = 1 / 3
"""A refresh that would remove or displace more of the objects is held. A new drive overturns far fewer."""


@dataclass(frozen=True)
class BuildOrder:
    products: Collection[str] = ()
    retry_failed: bool = False
    accept: bool = False
    """Publish even a change that would be held."""
    checkpoint: int | None = None
    """That of the refresh which this build is part of."""
    inputs: dict[str, int] | None = None
    """What that refresh has read."""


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
    held: str | None = None
    """What would change, if the build was held and the old map stays."""

    @property
    def complete(self) -> bool:
        """An image that was set aside counts against only the build that it failed in."""
        has_problem = any(finding.is_problem for finding in self.findings)
        return not (self.held or has_problem or any(stage.failed for stage in self.stages))


class _Pool(NamedTuple):
    workers: Workers
    size: int
    progress: Progress


def plan(db: Database, region: RegionRecord, products: Collection[str]) -> BuildReport:
    """What is stale today. Building it may make more of the later stages stale."""
    report = BuildReport([plan_stage(db, region, stage, adopt=False) for stage in _stages(db, region, products)])
    if any(stage.stage == "learn" and stage.to_run for stage in report.stages):
        report.findings.append(Finding(learning_cost(db, region)))
    return report


def build(session: Session, region: RegionRecord, order: BuildOrder) -> BuildReport:
    """If the database goes away, the build resumes once it is back, and reports what it did from then on."""
    waiting = outage.Outage()
    pace = Pace([stage.name for stage in stages_for(order.products)], session.progress)

    def advance(stage: str, done: int, total: int | None) -> None:
        if done:
            waiting.end()
        pace(stage, done, total)

    worker_count = CLUSTER_WORKERS if session.cluster.remote_address() else session.settings.cpus or threads.count()
    while True:
        try:
            with session.workers() as workers:
                return _build(session.stores, _Pool(workers, worker_count, advance), region, order)
        except UnavailableError as error:
            waiting.endure(error)
            time.sleep(outage.PAUSE_SECONDS)


def _stages(db: Database, region: RegionRecord, products: Collection[str]) -> list[Stage]:
    """Few regions need a segmenter, so the first is trained only on request. Every build then keeps it up to date."""
    is_wanted = bool(products or db.value("segmenter.published", name=region.name))
    return [stage for stage in stages_for(products) if is_wanted or stage.name != "segmenter"]


def _build(stores: Stores, pool: _Pool, region: RegionRecord, order: BuildOrder) -> BuildReport:
    db, stages, report = stores.db, _stages(stores.db, region, order.products), BuildReport()
    names, kind = [stage.name for stage in stages], "refresh" if order.checkpoint else "build"
    with exclusively(db, region):
        build_id = db.value("build.start", region=region.id, kind=kind, inputs=order.inputs)
        checkpoint = history.latest_checkpoint(db, region.id)
        db.execute("build.prune", region=region.id)
        if order.retry_failed:
            db.execute("build.take_up_again", region=region.id)
        with stores.writing(region), history.recording(db, checkpoint):
            for stage in stages:
                started = time.perf_counter()
                report.stages.append(done := plan_stage(db, region, stage, adopt=True))
                try:
                    if done.to_run:
                        _run_stage(db, pool, Assignment(region, build_id, stage.name, []), stage, done)
                except ModelError as error:
                    report.failures.append(Failure(stage.name, "stage", str(error)))
                    done.failed = done.to_run - done.built - done.kept
                done.seconds = time.perf_counter() - started
            units = {stage.stage: stage.built for stage in report.stages if stage.built}
            try:
                _publish(stores, region, build_id, names, units, order)
            except Held as held:
                report.held = f"The build would {held}. The old map stays."
                db.execute("build.hold", build=build_id, held=report.held, units=units)
    stores.collect()
    report.failures += [Failure(*row) for row in db.rows("build.failures", region=region.id, stages=names)]
    if report.held:
        report.findings = [Finding(f"Held: {report.held} To publish it, add --accept.", is_problem=True)]
    else:
        report.findings = list(findings(db, region, names))
    return report


def _publish(
    stores: Stores, region: RegionRecord, build_id: int, stages: list[str], units: dict[str, int], order: BuildOrder
) -> None:
    """Raises `Held` if a refresh would spoil the map. After that, any build is held until one accepts the change."""
    db = stores.db
    is_held = db.value("build.is_held", region=region.id)
    with db.transaction():
        check_lease(db, region.id, build_id)
        changes = publish_objects(db, region, build_id) if "objects" in stages else MapChanges()
        lost = changes.removed - changes.merged
        # Where an older version had misread the photos' tags, it is the old map that is wrong.
        if not order.accept and (is_held or (order.checkpoint and TAGS_UPDATED not in (order.inputs or ()))):
            if is_mass_change(lost + changes.displaced, changes.before, SHARE_OF_MAP):
                raise Held(describe_loss(lost, changes.displaced, changes.before, "objects on the map"))
            if is_held and "objects" not in stages:
                raise Held("publish a part of a refresh that is held")
        db.execute("build.drop_unneeded", region=region.id, stages=stages)
        if db.execute("build.flip", region=region.id, stages=stages).rowcount:
            db.execute("history.note_changes", checkpoint=order.checkpoint)
        update_inventory(stores, region)
        db.execute("history.finish", checkpoint=db.value("history.latest", region=region.id))
        db.execute("build.finish", build=build_id, units=units, **changes._asdict())


@contextmanager
def exclusively(db: Database, region: RegionRecord) -> Iterator[None]:
    reader_role.end_lock_holders(db)
    if not db.value("build.try_lock", region=region.id):
        raise BusyError(f"A build of {region.name} is running. Wait for it, or stop it.")
    try:
        yield
    finally:
        db.execute("build.unlock", region=region.id)


def _run_stage(db: Database, pool: _Pool, job: Assignment, stage: Stage, report: StageReport) -> None:
    workers, worker_count, progress = pool
    gpu = stage.uses_gpu(parse_settings(job.region.settings))

    def run(batches: Iterator[list[int]], count: int) -> None:
        assignments = (replace(job, unit_ids=batch) for batch in batches)
        suspects: list[int] = []
        fatal: list[Exception] = []
        # After a fatal error, the work under way finishes and no more is handed out.
        wanted = takewhile(lambda _: not fatal, assignments)
        is_brief = stage.is_light and report.to_run <= BRIEF_UNITS
        for assignment, result in workers.map(execute, wanted, count, gpu=gpu, is_brief=is_brief):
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
    rounds = max(MIN_ROUNDS, math.ceil(report.to_run / (worker_count * stage.batch)))
    size = math.ceil(report.to_run / (worker_count * rounds))
    stale = (row.id for row in db.stream("build.stale", region=job.region.id, stage=stage.name))
    with closing(stale):
        run(batched(stale, size), math.ceil(report.to_run / size))

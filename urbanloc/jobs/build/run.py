"""The driver's side of a build: find what is stale, stage by stage, have it computed, and publish."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from urbanloc.errors import BusyError, UnavailableError
from urbanloc.ingest.holds import Held, describe_loss, is_mass_change
from urbanloc.ingest.inventory import update_inventory
from urbanloc.ingest.run import TAGS_UPDATED
from urbanloc.jobs import outage
from urbanloc.jobs.build.execute import check_lease
from urbanloc.jobs.build.findings import Finding, findings
from urbanloc.jobs.build.learning import learning_cost
from urbanloc.jobs.build.pace import Pace
from urbanloc.jobs.build.plan import StageReport, analyze_changed_tables, plan_stage
from urbanloc.jobs.build.publish import MapChanges, publish_objects
from urbanloc.jobs.build.schedule import Schedule
from urbanloc.jobs.build.stage_run import Crew
from urbanloc.jobs.session import Session
from urbanloc.jobs.stages.pipeline import stages_for
from urbanloc.jobs.stages.stage import Stage
from urbanloc.storage import history, reader_role
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import OVERALL, Progress
from urbanloc.vision import threads

CLUSTER_WORKERS = 8
"""A cluster's size changes, so small stages are split as if for this many workers."""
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
    publishing_seconds: float = 0.0

    @property
    def complete(self) -> bool:
        """An image that was set aside counts against only the build that it failed in."""
        has_problem = any(finding.is_problem for finding in self.findings)
        return not (self.held or has_problem or any(stage.failed for stage in self.stages))


def plan(db: Database, region: RegionRecord, products: Collection[str]) -> BuildReport:
    """What is stale today. Building it may make more of the later stages stale."""
    report = BuildReport([plan_stage(db, region, stage, adopt=False) for stage in _stages(db, region, products)])
    if any(stage.stage == "learn" and stage.to_run for stage in report.stages):
        report.findings.append(Finding(learning_cost(db, region)))
    return report


def build(session: Session, region: RegionRecord, order: BuildOrder) -> BuildReport:
    """If the database goes away, the build resumes once it is back, and reports what it did from then on."""
    waiting = outage.Outage()

    def advance(stage: str, done: int, total: int | None) -> None:
        if done and stage != OVERALL:
            waiting.end()
        session.progress(stage, done, total)

    worker_count = CLUSTER_WORKERS if session.cluster.remote_address() else session.settings.cpus or threads.count()
    while True:
        try:
            with session.workers() as workers:
                return _build(session.stores, Crew(workers, worker_count), advance, region, order)
        except UnavailableError as error:
            waiting.endure(error)
            time.sleep(outage.PAUSE_SECONDS)


def _stages(db: Database, region: RegionRecord, products: Collection[str]) -> list[Stage]:
    """Few regions need a segmenter, so the first is trained only on request. Every build then keeps it up to date."""
    is_wanted = bool(products or db.value("segmenter.published", name=region.name))
    return [stage for stage in stages_for(products) if is_wanted or stage.name != "segmenter"]


def _build(stores: Stores, crew: Crew, progress: Progress, region: RegionRecord, order: BuildOrder) -> BuildReport:
    db, stages, report = stores.db, _stages(stores.db, region, order.products), BuildReport()
    names, kind = [stage.name for stage in stages], "refresh" if order.checkpoint else "build"
    pace = Pace(stages, progress)
    with exclusively(db, region):
        build_id = db.value("build.start", region=region.id, kind=kind, inputs=order.inputs)
        checkpoint = history.latest_checkpoint(db, region.id)
        db.execute("build.prune", region=region.id)
        if order.retry_failed:
            db.execute("build.take_up_again", region=region.id)
        with stores.writing(region), history.recording(db, checkpoint):
            for done, fault in Schedule(db, crew, pace, region, build_id, checkpoint).run(stages):
                report.stages.append(done)
                report.failures += [Failure(done.stage, "stage", fault)] if fault else []
            started = time.perf_counter()
            units = {stage.stage: stage.built for stage in report.stages if stage.built}
            try:
                _publish(stores, region, build_id, names, units, order)
            except Held as held:
                report.held = f"The build would {held}. The old map stays."
                db.execute("build.hold", build=build_id, held=report.held, units=units)
            report.publishing_seconds = time.perf_counter() - started
    pace.end()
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
    analyze_changed_tables(db)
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

"""Finds a stage's stale units, in SQL."""

import hashlib
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from psycopg import sql

from urbanloc.jobs.build.scope import MAX_SQUARES, Scope, scope_of
from urbanloc.jobs.settings import parse_settings
from urbanloc.jobs.stages import halos
from urbanloc.jobs.stages.pipeline import earlier_stages
from urbanloc.jobs.stages.stage import Stage
from urbanloc.jobs.version import code_version
from urbanloc.storage.database import Database, Row, query
from urbanloc.storage.regions import RegionRecord

_KEY_COLUMNS = {"image_id": "image", "level": "tile", "x": "tile", "y": "tile"}
_MANY_UNITS = 200  # Fewer are read quickly, whatever the query plan.
_NOT_NEEDED = "no longer needed"
_NOT_RUN = (_NOT_NEEDED, "set aside")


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
    planning_seconds: float = 0.0
    """The part of `seconds` that it took to find the stale units."""

    @property
    def to_run(self) -> int:
        return sum(count for reason, count in self.stale.items() if reason not in _NOT_RUN)


def plan_stage(db: Database, region: RegionRecord, stage: Stage, adopt: bool) -> StageReport:
    """`adopt` makes the plan that of the region's units. Only the build that holds the region may, a stage at a time.

    A change is consumed before the inputs are read, so one that commits in between is planned twice, and never lost.
    """
    started, where = time.perf_counter(), {"region": region.id, "stage": stage.name}
    parameters = plan_parameters(region, stage)
    recipe = code_version(), sorted(region.settings.items()), parameters["constants"].get("weights")
    made_with = hashlib.sha256(repr(recipe).encode()).hexdigest()
    if adopt:
        db.execute("planning.consume_changes", region=region.id)
    last = db.row("planning.last_plan", made_with=made_with, **where)
    changes = last and db.rows("planning.changes", reads=last.reads, most=MAX_SQUARES + 1, **where)
    if last and not changes:
        stale = _by_reason(db.rows(query("planning.recorded_reasons").format(unchanged=sql.SQL("true")), **where))
        report = StageReport(stage.name, last.units - sum(stale.values()) + stale.get(_NOT_NEEDED, 0), stale)
    else:
        scope = scope_of(changes, parameters["tile_m"], stage.reach_m) if last else None
        analyze_changed_tables(db)
        with db.transaction():
            find_differences(db, region, stage, scope)
            reads = [*db.value("planning.tables_read"), *earlier_stages(stage)]
            report = _report(db, region, stage)
            if adopt:
                units = report.up_to_date + sum(report.stale.values()) - report.stale.get(_NOT_NEEDED, 0)
                db.execute("planning.adopt", made_with=made_with, units=units, reads=reads, **where)
        if adopt and report.stale.get("new", 0) > _MANY_UNITS + report.up_to_date:
            db.execute("planning.analyze_units")
    report.seconds = report.planning_seconds = time.perf_counter() - started
    return report


def find_differences(db: Database, region: RegionRecord, stage: Stage, scope: Scope | None) -> int:
    """Fill the temporary table `planned` with the units whose fingerprint has changed, and return their number."""
    if scope is None:
        tables = ["whole_region"] if stage.reach_m is None else ["all_images", "whole_region"]
    else:
        tables = ["images_in_squares", f"units_of_{stage.scope}s"]
    statement = query("planning.plan").format(
        scope=sql.SQL(", ").join(query(f"planning.{name}") for name in tables),
        in_scope=query("planning.is_tile_in_scope") if scope and stage.scope == "tile" else sql.SQL("true"),
        plan=plan_query(stage),
        **{name: sql.Identifier(name) if stage.scope == kind else sql.NULL for name, kind in _KEY_COLUMNS.items()},
    )
    db.execute("planning.prepare")
    return db.execute(statement, **plan_parameters(region, stage), **(scope.parameters if scope else {})).rowcount


def analyze_changed_tables(db: Database) -> None:
    with db.transaction():
        for (table,) in sorted(db.rows("planning.analyze")):  # In order, so that two builds cannot deadlock.
            db.execute(sql.SQL("analyze {}").format(sql.Identifier(table)))


def _report(db: Database, region: RegionRecord, stage: Stage) -> StageReport:
    where = {"region": region.id, "stage": stage.name}
    db.execute("planning.analyze_plan")
    recorded = query("planning.recorded_reasons").format(unchanged=query("planning.is_unchanged"))
    rows = db.rows("planning.planned_reasons") + db.rows(recorded, **where)
    up_to_date = db.value("planning.count_units", **where) - sum(row.known for row in rows)
    return StageReport(stage.name, up_to_date, _by_reason(rows))


def _by_reason(rows: list[Row]) -> dict[str, int]:
    return dict(sum((Counter({row.reason: row.units}) for row in rows), Counter[str]()))


def plan_query(stage: Stage) -> sql.SQL:
    return sql.SQL(query(f"{stage.name}.plan").as_string().rstrip().removesuffix(";"))


def plan_parameters(region: RegionRecord, stage: Stage) -> dict[str, Any]:
    settings = parse_settings(region.settings)
    known = {"region": region.id, "stage": stage.name, "level": settings.level, "constants": stage.constants(settings)}
    classes = {"classes": list(settings.classes), "needed_classes": list(settings.needed_classes)}
    return settings.model_dump() | classes | halos.AS_PARAMETERS | known

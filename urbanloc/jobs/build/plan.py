"""Finds a stage's stale units, in SQL."""

import hashlib
from dataclasses import dataclass
from typing import Any

from psycopg import sql

from urbanloc.jobs.settings import parse_settings
from urbanloc.jobs.stages import halos
from urbanloc.jobs.stages.pipeline import STAGES
from urbanloc.jobs.stages.stage import Stage
from urbanloc.jobs.version import code_version
from urbanloc.storage.database import Database, query
from urbanloc.storage.regions import RegionRecord

_KEY_COLUMNS = {"image_id": "image", "level": "tile", "x": "tile", "y": "tile"}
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

    @property
    def to_run(self) -> int:
        return sum(count for reason, count in self.stale.items() if reason not in _NOT_RUN)


def plan_stage(db: Database, region: RegionRecord, stage: Stage, adopt: bool) -> StageReport:
    """`adopt` makes the plan that of the region's units. Only the build that holds the region may."""
    order, where = [each.name for each in STAGES], {"region": region.id, "stage": stage.name}
    parameters = plan_parameters(region, stage)
    recipe = code_version(), sorted(region.settings.items()), parameters["constants"].get("weights")
    made_with = hashlib.sha256(repr(recipe).encode()).hexdigest()
    if adopt:
        db.execute("planning.consume_changes", region=region.id, order=order)
    units = db.value("planning.settled_units", made_with=made_with, earlier=order[: order.index(stage.name)], **where)
    if units is not None:
        reasons = dict(db.rows("planning.settled_reasons", **where))
        return StageReport(stage.name, units - sum(reasons.values()) + reasons.get(_NOT_NEEDED, 0), reasons)
    with db.transaction():
        for (table,) in sorted(db.rows("planning.analyze")):  # In order, so that two builds cannot deadlock.
            db.execute(sql.SQL("analyze {}").format(sql.Identifier(table)))
    keys = {name: sql.Identifier(name) if stage.scope == scope else sql.NULL for name, scope in _KEY_COLUMNS.items()}
    statement = query("planning.plan").format(plan=plan_query(stage), **keys)
    with db.transaction():
        db.execute("planning.prepare")
        db.execute(statement, **parameters)
        db.execute("planning.analyze_plan")
        reasons = dict(db.rows("planning.reasons", **where))
        if adopt:
            db.execute("planning.adopt", made_with=made_with, **where)
    return StageReport(stage.name, reasons.pop(None, 0), reasons)


def plan_query(stage: Stage) -> sql.SQL:
    return sql.SQL(query(f"{stage.name}.plan").as_string().rstrip().removesuffix(";"))


def plan_parameters(region: RegionRecord, stage: Stage) -> dict[str, Any]:
    settings = parse_settings(region.settings)
    known = {"region": region.id, "level": settings.level, "constants": stage.constants(settings)}
    classes = {"classes": list(settings.classes), "needed_classes": list(settings.needed_classes)}
    return settings.model_dump() | classes | halos.AS_PARAMETERS | known

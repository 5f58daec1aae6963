"""Tells what learning will cost before a build, and what it came to afterwards."""

import shlex
from collections.abc import Iterator
from typing import Any

from psycopg import sql

from urbanloc.jobs.build.pace import as_duration
from urbanloc.jobs.build.plan import plan_parameters, plan_query
from urbanloc.jobs.stages.pipeline import STAGES
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord

SEARCH_S = 0.6  # The CPU time that a photo takes, on a recent processor.
JUDGE_S = 0.15  # The same, where its boxes are only judged.
HEAD_S, TEMPLATES_S, CROPS_S = 180.0, 20.0, 10.0  # The CPU time of each kind of training.


def learning_cost(db: Database, region: RegionRecord) -> str:
    """Call it when the stage `learn` is stale."""
    inputs, photos = _inputs(db, region), db.value("learn.count_photos", region=region.id)
    adds = db.value("learn.has_added", region=region.id)
    unit = db.row("learn.unit", region=region.id)
    last = (unit and unit.built_from) or {}
    trains_head = "classes" in inputs and inputs["labels"] != last.get("labels")
    training_s = CROPS_S + HEAD_S * trains_head + TEMPLATES_S * adds
    searching_s = photos * (SEARCH_S if adds or "classes" in inputs else JUDGE_S)
    return (
        f"Learning from the region's labels takes about {as_duration(training_s)} of CPU. Going through up to {photos} "
        f"photos again then takes about {as_duration(searching_s)}. To go without: {_setting(region, 'never')}"
    )


def waiting_reviews(db: Database, region: RegionRecord) -> Iterator[str]:
    if region.settings.get("learn", "auto") == "auto" and db.value("learn.has_examples", region=region.id):
        last = db.value("learn.unit", region=region.id) or {}
        if _inputs(db, region, learn="always").get("examples") != last.get("examples"):
            photos = db.value("learn.count_photos", region=region.id)
            yield (
                f"Some reviews have not been learned from, since searching {photos} photos again would take up to "
                f"{as_duration(photos * SEARCH_S)} of CPU. To learn from them now: {_setting(region, 'always')}"
            )


def what_was_learned(summary: dict[str, Any]) -> Iterator[str]:
    for name, head in summary.get("heads", {}).items():
        verdict = "It is used" if name in summary["replaces"] else "The detector stays in use"
        yield (
            f"Learned {name} from labels: AP50 {head['ap']:.2f} on {head['boxes']} held-out boxes, against the "
            f"detector's {head['default_ap']:.2f}. {verdict}."
        )
    for name, check in summary.get("templates", {}).items():
        verdict = "It adds to the detector" if name in summary["adds"] else "It is not used. Mark more views of them"
        found = f"{check['found']} of {check['boxes']} held-out views"
        yield f"Learned {name} from added objects: it finds {found}. {verdict}."
    if summary["rejects"]:
        yield f"Learned from rejections what is not a {' or '.join(summary['rejects'])}."
    if signs := summary.get("signs"):
        check = f" Of {signs['boxes']} held-out boxes it labels {signs['sure']}, and {signs['right']} correctly."
        yield f"Learned {summary['sign_types']} types of sign.{check if signs['boxes'] else ''}"


def _inputs(db: Database, region: RegionRecord, **settings: str) -> dict[str, Any]:
    stage = next(stage for stage in STAGES if stage.name == "learn")
    row = db.execute(sql.Composed([plan_query(stage)]), **plan_parameters(region, stage) | settings).fetchone()
    return dict(row.inputs) if row else {}


def _setting(region: RegionRecord, value: str) -> str:
    return f"urbanloc region set {shlex.quote(region.name)} learn={value}"

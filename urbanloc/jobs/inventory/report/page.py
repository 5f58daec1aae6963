"""The report's figures, and the page that shows them."""

from collections.abc import Set
from contextlib import closing
from datetime import UTC, date, datetime
from itertools import cycle
from typing import Any

import pyproj

from urbanloc.geo import heights
from urbanloc.jobs.inventory.report.styles import CHANGE_COLOURS, STATUS_COLOURS
from urbanloc.jobs.inventory.report.templates import TEMPLATES
from urbanloc.storage.database import Database, query
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.snapshots import Snapshot

LISTED_CHANGES = 200
"""The workbook has all of them."""
PLAN_PX = 900
_PALETTE = (
    "#e6194b",
    "#f2a900",
    "#3cb44b",
    "#4363d8",
    "#911eb4",
    "#f58231",
    "#469990",
    "#f032e6",
    "#9a6324",
    "#000075",
)


def gather(url: str, snapshot: Snapshot, region: RegionRecord, crs: pyproj.CRS, since: date | None) -> dict[str, Any]:
    with closing(Database(url)) as db:
        snapshot.begin_in(db)
        scope = {"region": region.name, "region_id": region.id}
        facts: dict[str, Any] = {
            name: db.rows(f"report.{name}", **scope) for name in ("classes", "register", "credits")
        }
        facts |= {name: db.row(f"report.{name}", **scope) for name in ("survey", "accuracy")}
        facts["control"] = db.row("control.accuracy", region=region.name)
        facts["blunders"] = [row for row in db.rows("control.left_out", region=region.name) if row.status == "rejected"]
        changes = query("report.changes").format(since=since)
        facts["change_counts"] = db.rows(query("report.change_counts").format(changes=changes), **scope)
        facts["changes"] = db.rows(query("report.latest").format(changes=changes), most=LISTED_CHANGES, **scope)
        facts["plan"] = db.rows("report.plan", size=PLAN_PX, **scope)
    reference = region.height_reference and heights.describe(heights.parse_heights(region.height_reference)[0] or "")
    return facts | {
        "region": region.name,
        "crs": crs,
        "heights": reference,
        "since": since,
        "written_at": datetime.now(UTC),
        "colours": dict(zip((row.name for row in facts["classes"]), cycle(_PALETTE), strict=False)),
    }


def summary_table(facts: dict[str, Any]) -> tuple[list[str], list[Any]]:
    return ["class", "objects", "confirmed", "median_sigma_m", "sigma_m_of_95_percent"], facts["classes"]


def render(facts: dict[str, Any], photos: Set[int]) -> str:
    states = STATUS_COLOURS | CHANGE_COLOURS
    return TEMPLATES.get_template("report.html").render(facts, photos=photos, states=states, plan_px=PLAN_PX)

"""What a user should be told after a build, beyond the units that failed."""

import shlex
from collections.abc import Collection, Iterator
from typing import NamedTuple

from urbanloc.jobs.build.learning import waiting_reviews, what_was_learned
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord


class Finding(NamedTuple):
    message: str
    is_problem: bool = False
    """Whether it makes the build a partial success."""


def findings(db: Database, region: RegionRecord, stages: Collection[str]) -> Iterator[Finding]:
    if "align" in stages:
        yield from _poses(db, region)
        yield from _control(db, region)
    if "detect" in stages and (summary := db.value("detect.latest_summary", region=region.id)):
        yield _detector(summary["model"], summary["unseen"], region)
    if "learn" in stages:
        if learned := db.row("learn.current", region=region.id):
            yield from map(Finding, what_was_learned(learned.summary))
        yield from map(Finding, waiting_reviews(db, region))


def _poses(db: Database, region: RegionRecord) -> Iterator[Finding]:
    posed, focals, tilts, relative, in_rigs, given, loose = db.row("align.count_posed", region=region.id)
    if left_out := db.rows("align.count_left_out", region=region.id):
        reasons = "; ".join(f"{row.reason} ({row.images})" for row in left_out)
        total = posed + sum(row.images for row in left_out)
        yield Finding(f"Posed {posed} of {total} photos. Left out: {reasons}.", is_problem=not posed)
    elif posed:
        yield Finding(f"Posed all {posed} photos.")
    if in_rigs:
        yield Finding(
            f"{in_rigs} photos were posed in rigs: {given} with a given mount, {in_rigs - given} with an estimated one."
        )
    if loose:
        yield Finding(f"{loose} photos of rig_config.json were posed singly, since they do not keep to one mount.")
    for count, what in ((focals, "focal length"), (tilts, "pitch and roll")):
        if count:
            yield Finding(
                f"The photos overruled the stated {what} of {count} of them. The view cameras has the result."
            )
    if relative:
        yield Finding(
            f"The altitude of {relative} photos is unknown, so their heights and their objects' are only relative. "
            "Give their alt in cameras.csv, or ingest a ground model."
        )


def _control(db: Database, region: RegionRecord) -> Iterator[Finding]:
    for row in db.rows("align.count_anchored", region=region.id):
        yield Finding(f"Tiles anchored by {row.anchored_by}: {row.tiles}. That moved them by {row.moved_m:.2f} m.")
    found = db.row("control.accuracy", region=region.name)
    if found.used:
        yield Finding(f"Control points used: {found.used}. {_rmse(found.used_horizontal_m, found.used_vertical_m)}")
    if found.checked:
        yield Finding(f"Check points: {found.checked}. {_rmse(found.horizontal_m, found.vertical_m)}")
    left_out = db.rows("control.left_out", region=region.name)
    for row in (row for row in left_out if row.status == "rejected"):
        yield Finding(
            f"The {row.role} point {row.name} is left out: it is {row.off_m:.2f} m from where its marks put it. "
            "Check its coordinates."
        )
    if names := [row.name for row in left_out if row.status != "rejected"]:
        yield Finding(
            f"These points are left out, since each needs marks that meet in two posed photos: {', '.join(names)}."
        )


def _rmse(horizontal_m: float, vertical_m: float | None) -> str:
    vertical = "" if vertical_m is None else f" and {vertical_m:.2f} m vertically"
    return f"Their RMSE is {horizontal_m:.2f} m horizontally{vertical}."


def _detector(model: str, unseen: list[str], region: RegionRecord) -> Finding:
    sight = f"It cannot see: {', '.join(unseen)}." if unseen else "It looks for every class."
    return Finding(
        f"Classes without labels were searched for by {model}. {sight} To switch to another Hugging Face model: "
        f"urbanloc region set {shlex.quote(region.name)} detector=NAME_OR_FOLDER"
    )

"""Records what a person says of an object. The database applies it, and carries it through merges."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from urbanloc.errors import InputError, NotFoundError
from urbanloc.ingest.classes import class_of
from urbanloc.ingest.pairing import pair_assets
from urbanloc.storage.database import Database, Row, point
from urbanloc.storage.regions import RegionRecord

MAX_MOVE_M = 200.0
MAX_TEXT = 2000


@dataclass(frozen=True)
class Review:
    action: Literal["confirm", "reject", "move", "relabel", "reset"]
    reviewer: str | None = None
    note: str | None = None
    to: tuple[float, float] | None = None
    """Longitude and latitude."""
    alt: float | None = None
    sigma_m: float | None = None
    object_class: str | None = None
    label: str | None = None


def record(db: Database, region: RegionRecord, object_id: int, review: Review) -> int:
    """Returns the object's id, which is another if it has been merged."""
    for text in filter(None, (review.reviewer, review.note, review.object_class, review.label)):
        if len(text) > MAX_TEXT or not all(char.isprintable() or char.isspace() for char in text):
            raise InputError(f"A review's texts may have up to {MAX_TEXT} printable characters each.")
    with db.transaction():
        target = _find(db, region, object_id)
        changes = _move(region, target, review) if review.to else _names(target, review)
        blank = dict.fromkeys(("class", "label", "x", "y", "geom", "sigma_m"))
        about = {"object": target.id, "action": review.action, "reviewer": review.reviewer, "note": review.note}
        db.execute("reviews.add", **blank | changes | about)
        now = _find(db, region, target.id)
        for place in dict.fromkeys([(target.x, target.y), (now.x, now.y)]):
            pair_assets(db, region.id, around=place)
    return int(target.id)


def _find(db: Database, region: RegionRecord, object_id: int) -> Row:
    while target := db.row("reviews.find", region=region.id, object=int(object_id)):
        if db.value("reviews.hold", object=target.id):
            return target
    raise NotFoundError(f"The region {region.name} has no object {object_id}. Ids are in the view `objects`.")


def _move(region: RegionRecord, target: Row, review: Review) -> dict[str, Any]:
    assert review.to and review.sigma_m is not None
    alt = target.alt if review.alt is None else review.alt
    if not (-1000 <= alt <= 10_000 and 0 < review.sigma_m <= MAX_MOVE_M):
        raise InputError(f"A height lies between -1000 and 10000 m, and a sigma above 0 and up to {MAX_MOVE_M:g} m.")
    x, y = map(float, region.frame.from_lonlat(*review.to))
    if not math.hypot(x - target.seen_x, y - target.seen_y) <= MAX_MOVE_M:
        raise InputError(
            f"{review.to[0]}, {review.to[1]} is more than {MAX_MOVE_M:g} m from where object {target.id} was seen. "
            "Give the longitude, then the latitude."
        )
    return {"x": x, "y": y, "geom": point(*review.to, alt), "sigma_m": review.sigma_m}


def _names(target: Row, review: Review) -> dict[str, Any]:
    if review.action != "relabel":
        return {}
    name = target.kind if review.object_class is None and review.label else class_of(review.object_class or "")
    if not name:
        raise InputError("Give the object's new class, its new label, or both.")
    return {"class": name, "label": review.label or review.object_class}

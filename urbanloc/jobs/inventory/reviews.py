"""Records what a person says of an object. The database applies it, and carries it through merges."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from urbanloc.errors import InputError, NotFoundError
from urbanloc.ingest.classes import class_of
from urbanloc.ingest.pairing import pair_assets
from urbanloc.storage.database import Database, Row, point
from urbanloc.storage.regions import RegionRecord

MAX_MOVE_M = 200.0
MAX_TEXT = 2000


def check_texts(texts: Iterable[str]) -> None:
    if any(len(text) > MAX_TEXT or not all(char.isprintable() or char.isspace() for char in text) for text in texts):
        raise InputError(f"A review's texts may have up to {MAX_TEXT} printable characters each.")


def record(db: Database, region: RegionRecord, object_id: int, review: Callable[[Row], dict[str, Any]]) -> int:
    """`review` gives the review's columns for the object as it stands. Returns the object's current id."""
    with db.transaction():
        target = _find(db, region, object_id)
        blank = dict.fromkeys(("class", "label", "x", "y", "geom", "sigma_m"))
        db.execute("reviews.add", object=target.id, **blank | review(target))
        now = _find(db, region, target.id)
        for place in dict.fromkeys([(target.x, target.y), (now.x, now.y)]):
            pair_assets(db, region.id, around=place)
    return int(target.id)


def _find(db: Database, region: RegionRecord, object_id: int) -> Row:
    while target := db.row("reviews.find", region=region.id, object=object_id):
        if db.value("reviews.hold", object=target.id):
            return target
    raise NotFoundError(f"The region {region.name} has no object {object_id}. Ids are in the view `objects`.")


def new_position(
    region: RegionRecord, target: Row, lon: float, lat: float, alt: float | None, sigma_m: float
) -> dict[str, Any]:
    alt = target.alt if alt is None else alt
    if not (-1000 <= alt <= 10_000 and 0 < sigma_m <= MAX_MOVE_M):
        raise InputError(f"A height lies between -1000 and 10000 m, and a sigma above 0 and up to {MAX_MOVE_M:g} m.")
    x, y = map(float, region.frame.from_lonlat(lon, lat))
    if not math.hypot(x - target.seen_x, y - target.seen_y) <= MAX_MOVE_M:
        raise InputError(
            f"{lon}, {lat} is more than {MAX_MOVE_M:g} m from where object {target.id} was seen. "
            "Give the longitude, then the latitude."
        )
    return {"x": x, "y": y, "geom": point(lon, lat, alt), "sigma_m": sigma_m}


def new_names(target: Row, object_class: str | None, label: str | None) -> dict[str, Any]:
    if not (name := target.kind if object_class is None and label else class_of(object_class or "")):
        raise InputError("Give the object's new class, its new label, or both.")
    return {"class": name, "label": label or object_class}

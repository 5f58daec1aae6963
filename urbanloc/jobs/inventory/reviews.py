"""Records what a person says of an object. The database applies it, and carries it through merges."""

import difflib
import math
from collections.abc import Callable, Iterable
from typing import Any

from urbanloc.errors import InputError, NotFoundError
from urbanloc.ingest.classes import STREET_CLASSES, class_of
from urbanloc.ingest.inventory import follow_objects
from urbanloc.jobs.inventory.examples import update_examples
from urbanloc.jobs.settings import parse_settings
from urbanloc.storage.database import Database, Row, point
from urbanloc.storage.regions import RegionRecord

MAX_MOVE_M = 200.0
MAX_TEXT = 2000


def check_texts(texts: Iterable[str]) -> None:
    if any(len(text) > MAX_TEXT or not all(char.isprintable() or char.isspace() for char in text) for text in texts):
        raise InputError(f"A review's texts may have up to {MAX_TEXT} printable characters each.")


def record(db: Database, region: RegionRecord, object_id: int, review: Callable[[Row], dict[str, Any]]) -> int:
    """`review` gives the review's columns for the object as it stands. Returns the object's id."""
    with db.transaction():
        target = _find(db, region, object_id)
        blank = dict.fromkeys(("class", "label", "x", "y", "geom", "sigma_m"))
        columns = blank | review(target)
        if columns["class"]:
            check_class(db, region, columns["class"])
        db.execute("reviews.add", object=target.id, **columns)
        now = _find(db, region, target.id)
        update_examples(db, region, now, str(columns["action"]))
        follow_objects(db, region.id)
    return int(target.id)


def _find(db: Database, region: RegionRecord, object_id: int) -> Row:
    while target := db.row("reviews.find", region=region.id, object=object_id):
        # What was said of a duplicate, such as that it is false, may not be true of the object that absorbed it.
        if target.id != object_id:
            raise InputError(f"Object {object_id} has been merged into object {target.id}. Review that one.")
        if db.value("reviews.hold", object=target.id):
            return target
    raise NotFoundError(f"The region {region.name} has no object {object_id}. Ids are in the view `objects`.")


def check_class(db: Database, region: RegionRecord, name: str) -> None:
    known = {*STREET_CLASSES, *parse_settings(region.settings).classes}
    if name not in known:
        known.update(used for (used,) in db.rows("reviews.classes_in_use", region=region.id))
    if name not in known:
        (nearest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
        raise InputError(
            f"There is no class {name}. The nearest is {nearest}. To add one, list it in the setting detect_classes."
        )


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

"""Records what a person says of an object. The database applies it, and carries it through merges."""

import difflib
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from urbanloc.errors import InputError, NotFoundError
from urbanloc.ingest.classes import STREET_CLASSES, class_of
from urbanloc.ingest.inventory import follow_objects
from urbanloc.jobs.inventory.examples import update_examples
from urbanloc.jobs.settings import parse_settings
from urbanloc.storage.database import Database, Row, point
from urbanloc.storage.regions import RegionRecord

MAX_MOVE_M = 200.0
MAX_TEXT = 2000

_COLUMNS = ("class", "label", "x", "y", "geom", "sigma_m", "other_id", "change_id", "part_of", "attributes")
_NEUTRAL = ("annotate", "accept", "dismiss")  # These do not say whether an object is real.


def check_texts(texts: Iterable[str]) -> None:
    if any(len(text) > MAX_TEXT or not all(char.isprintable() or char.isspace() for char in text) for text in texts):
        raise InputError(f"A review's texts may have up to {MAX_TEXT} printable characters each.")


class Recorded(NamedTuple):
    object_id: int
    review_id: int


def record(
    db: Database, region: RegionRecord, object_id: int, review: Callable[[Row], dict[str, Any]], teaches: bool = True
) -> Recorded:
    """`review` gives the review's columns for the object as it stands."""
    with db.transaction():
        target = find_object(db, region, object_id)
        columns = dict.fromkeys(_COLUMNS) | review(target)
        if columns["class"]:
            check_class(db, region, columns["class"])
        review_id = db.value("reviews.add", object=target.id, **columns)
        if teaches and columns["action"] not in _NEUTRAL:
            update_examples(db, region, find_object(db, region, target.id), str(columns["action"]))
        follow_objects(db, region.id)
    return Recorded(target.id, review_id)


def merge(db: Database, region: RegionRecord, object_id: int, into: int, about: dict[str, Any]) -> Recorded:
    """The duplicate keeps its row and its sightings, so that no build brings it back and the merge can be undone."""
    if object_id == into:
        raise InputError("Give two different objects.")
    with db.transaction():
        for each in sorted((object_id, into)):  # Locks that are taken in one order cannot deadlock.
            find_object(db, region, each)
        if not db.value("reviews.is_on_map", object=into):
            raise InputError(f"Object {into} is not on the map. Confirm it first, or merge into another.")
        theirs, own = (db.value("reviews.attributes", object=each) or {} for each in (object_id, into))
        merged = record(db, region, object_id, lambda _: about | {"action": "merge", "other_id": into})
        part = about | {"part_of": merged.review_id}
        record(db, region, into, lambda _: part | {"action": "confirm"})
        if inherited := {name: value for name, value in theirs.items() if name not in own}:
            record(db, region, into, lambda _: part | {"action": "annotate", "attributes": inherited})
    return Recorded(into, merged.review_id)


def undo(db: Database, region: RegionRecord, review_id: int, about: dict[str, Any]) -> Recorded:
    """Undo one review, and those that came with it."""
    with db.transaction():
        reviews = db.rows("reviews.with_parts", region=region.id, review=review_id)
        if not reviews or reviews[0].id != review_id:
            raise NotFoundError(f"The region {region.name} has no review {review_id}. Ids are in the view `reviews`.")
        if reviews[0].action in ("undo", "reset"):
            raise InputError(f"Review {review_id} undid others, and cannot be undone. Review the object again.")
        for object_id in sorted({review.applies_to for review in reviews}):
            find_object(db, region, object_id)
        first, *_ = (db.value("reviews.undo", review=review.id, **about) for review in reviews)
        if first is None:
            raise InputError(f"Review {review_id} has been undone already.")
        for object_id in {review.applies_to for review in reviews if review.action not in _NEUTRAL}:
            update_examples(
                db, region, find_object(db, region, object_id), db.value("reviews.standing", object=object_id)
            )
        follow_objects(db, region.id)
    return Recorded(reviews[0].applies_to, first)


def find_object(db: Database, region: RegionRecord, object_id: int) -> Row:
    """Lock an object for the rest of the transaction, and return it as it is on the map."""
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

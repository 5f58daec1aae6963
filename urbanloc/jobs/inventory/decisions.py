"""Records what a person says of a register's entry or of a change, and corrects the map to agree."""

from typing import Any

from urbanloc.errors import BusyError, NotFoundError
from urbanloc.jobs.inventory.reviews import Recorded, new_position, record, undo
from urbanloc.storage.database import Database, Row
from urbanloc.storage.regions import RegionRecord

REGISTER_SIGMA_M = 0.5  # An entry that a person found to be correct is as good as a position that they gave.


def decide_entry(
    db: Database, region: RegionRecord, entry_id: int, decision: str, expected: str | None, about: dict[str, Any]
) -> None:
    with db.transaction():
        entry = _find_entry(db, region, entry_id)
        if entry.object_id:  # Every review locks its object before the region's pairs.
            db.execute("reviews.hold", object=entry.object_id)
        db.execute("squares.lock", region=region.id)
        if expected and (status := _find_entry(db, region, entry_id).status) != expected:
            raise BusyError(f"Entry {entry_id} is now {status}, and no longer {expected}. Look at it again.")
        for (earlier,) in db.rows("decisions.retire", asset=entry.id):
            undo(db, region, earlier, about)
        entry = _find_entry(db, region, entry_id)
        review = _correct_object(db, region, entry, decision, about) if entry.object_id else None
        db.execute("decisions.add", asset=entry.id, decision=decision, review=review and review.review_id, **about)


def _find_entry(db: Database, region: RegionRecord, entry_id: int) -> Row:
    if not (entry := db.row("decisions.entry", region=region.id, entry=entry_id)):
        raise NotFoundError(f"The region {region.name} has no entry {entry_id}. Give its `id` in `asset_matches`.")
    return entry


def _correct_object(
    db: Database, region: RegionRecord, entry: Row, decision: str, about: dict[str, Any]
) -> Recorded | None:
    def correction(target: Row) -> dict[str, Any]:
        if decision == "correct" and entry.status in ("displaced", "uncertain"):
            lon, lat = map(float, region.frame.to_lonlat(entry.x, entry.y))
            return about | {"action": "move"} | new_position(region, target, lon, lat, None, REGISTER_SIGMA_M)
        if decision == "correct" and entry.status == "other_class":
            return about | {"action": "relabel", "class": entry.kind, "label": entry.label}
        return about | {"action": "confirm"}

    if decision == "absent" and entry.status in ("matched", "not_seen_again"):
        # Its boxes may show it truly, as it stood, so they are no examples of a false detection.
        return record(db, region, entry.object_id, lambda _: about | {"action": "reject"}, teaches=False)
    return None if decision in ("absent", "undecided") else record(db, region, entry.object_id, correction)


def decide_change(db: Database, region: RegionRecord, change_id: int, action: str, about: dict[str, Any]) -> Recorded:
    """`action` is `accept` or `dismiss`. An object that did appear or move, or did not go, is confirmed."""
    with db.transaction():
        if not (change := db.row("decisions.change", region=region.id, change=change_id)):
            raise NotFoundError(
                f"The region {region.name} has no change {change_id} in the street. Give its `id` in `object_changes`."
            )
        for earlier in change.earlier:
            undo(db, region, earlier, about)
        decided = record(db, region, change.object_id, lambda _: about | {"action": action, "change_id": change_id})
        if (action == "accept") != (change.kind == "gone"):
            record(db, region, change.object_id, lambda _: about | {"action": "confirm", "part_of": decided.review_id})
    return decided

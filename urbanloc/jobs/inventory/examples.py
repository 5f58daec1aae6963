"""Keeps the boxes of reviewed objects, from which a build learns."""

from typing import Any

from urbanloc.storage.database import Database, Row
from urbanloc.storage.regions import RegionRecord

BOXES = 4  # An object's largest views show it best, and more would repeat them.
STANDING = 24  # This many of a class's surest objects show what it usually looks like.
STANDING_CONFIDENCE = 0.9
TWIN_M = 2.0  # Objects of one class that stand nearer than this may be one.
GHOST_M = 40.0  # A false triangulation of a true object's boxes can lie this far along their rays.


def update_examples(db: Database, region: RegionRecord, target: Row, action: str) -> None:
    """Call it with the object as a review has just left it."""
    if action == "reset":
        db.execute("examples.forget", object=target.id)
        return
    boxes, kind = db.rows("examples.boxes", object=target.id), "duplicate" if action == "merge" else "confirmed"
    if action == "reject":
        twins = _find_twins(db, region, target, boxes)
        db.execute("examples.note_twins", object=target.id, twins=twins)
        kind = "duplicate" if twins else "rejected"
    db.execute("examples.forget_standing", region=region.id, object=target.id, **{"class": None})
    if kind == "rejected":
        where = {"region": region.id, "class": target.kind}
        db.execute("examples.forget_standing", object=None, **where)
        db.execute("examples.add_standing", most=STANDING, confidence=STANDING_CONFIDENCE, **where)
    about: dict[str, Any] = {"object": target.id, "class": target.kind, "kind": kind}
    if not db.value("examples.has_any", object=target.id):
        for row in [row for row in boxes if row.has_pixels][:BOXES]:
            db.execute("examples.add", region=region.id, image=row.uid, box=row.box, **about)
    db.execute("examples.restate", **about)


def _find_twins(db: Database, region: RegionRecord, target: Row, boxes: list[Row]) -> list[int]:
    """Return the objects of its class that stand beside it, or that appear inside a third of its boxes."""
    import numpy as np

    from urbanloc.jobs.inventory.views import load_posed

    where = {"class": target.kind, "x": target.seen_x, "y": target.seen_y, "radius": GHOST_M}
    others = db.rows("examples.neighbours", region=region.id, **where)
    if not (others and boxes):
        return []
    positions, inside = np.array([(row.x, row.y, row.z) for row in others]), np.zeros(len(others))
    photos = load_posed(db, region, [row.image_id for row in boxes])
    for row in boxes:
        if photo := photos.get(row.image_id):
            camera, (low, high) = photo.view.camera, np.reshape(row.box, (2, 2))
            places = photo.view.project(positions) / (camera.width, camera.height)
            inside += (np.abs(places - (low + high) / 2) <= 0.75 * (high - low)).all(axis=1)
    return [
        row.id for row, count in zip(others, inside, strict=True) if row.distance <= TWIN_M or 3 * count > len(boxes)
    ]

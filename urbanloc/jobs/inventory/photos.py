"""Relates photos to the map for a person: the photos that look at a place, and the objects in a photo."""

from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from urbanloc.jobs.inventory.views import PosedPhoto, load_posed
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL
from urbanloc.vision.coverage import SIGHT_M
from urbanloc.vision.marks import Shape, View, shape_of
from urbanloc.vision.sightlines import SIGHTLINES, typical_height_m


@dataclass(frozen=True)
class PhotoOptions:
    days: int = 3  # The last drive, and two earlier ones to compare it with.
    per_day: int = 4  # With this many, one usually sees past a parked car.
    candidates: int = 16  # Of each day's photos, this many are projected into.
    best_range_m: float = 8.0  # From here a low asset is large, and its surroundings are still in the frame.
    range_per_height: float = 2.5  # A tall one fits a common lens from this many times its height.
    margin_m: float = 1.2  # The frame around a place allows this much for the errors of a register and of heights.
    drawn_m: float = 25.0  # A farther object that was not detected is likely to be hidden.
    most_drawn: int = 100


PHOTOS = PhotoOptions()
_GRID = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 9)] * 2), axis=2).reshape(-1, 2)


class Outlined(NamedTuple):
    id: int
    kind: str
    label: str
    box: list[float]
    is_seen: bool
    """False for an object that is only projected from the map."""


def photos_of_place(
    db: Database,
    region: RegionRecord,
    lon: float,
    lat: float,
    kind: str,
    since: datetime | None,
    until: datetime | None,
) -> dict[int, list[float] | None]:
    """Return photos by id, the last day's and the best first, each with a box around where such an asset would stand.

    Where no photo has a precise pose, those that may face the place are returned with no box.
    """
    x, y = map(float, region.frame.from_lonlat(lon, lat))
    if not np.isfinite([x, y]).all():
        return {}
    height_m = typical_height_m(kind)
    ranges = {"nearest": SIGHTLINES.min_range_m, "farthest": SIGHT_M}
    ranges["best"] = max(PHOTOS.best_range_m, PHOTOS.range_per_height * height_m)
    limits = {"since": since, "until": until, "days": PHOTOS.days, "most": PHOTOS.candidates}
    facing = db.rows("viewer.facing", region=region.id, x=x, y=y, **ranges, **limits)
    if not (posed := load_posed(db, region, [row.id for row in facing])):
        return dict.fromkeys(row.id for row in facing[: PHOTOS.per_day])
    found: dict[int, list[float] | None] = {}
    for _, rows in groupby((row for row in facing if row.id in posed), lambda row: row.day):
        boxes = ((row.id, _frame_place(posed[row.id].view, x, y, height_m)) for row in rows)
        found.update(islice(((image, box) for image, box in boxes if box), PHOTOS.per_day))
    return found


def objects_in_photo(db: Database, region: RegionRecord, image_id: int, posed: PosedPhoto | None) -> list[Outlined]:
    found = {row.id: Outlined(**row._asdict(), is_seen=True) for row in db.rows("viewer.boxes", image=image_id)}
    if posed is None:
        return list(found.values())
    x, y, z = posed.view.center.tolist()
    where = {"x": x, "y": y, "radius": PHOTOS.drawn_m, "most": PHOTOS.most_drawn}
    for row in db.rows("viewer.objects_around", region=region.id, **where):
        is_absolute = posed.is_reconstructed or row.above_ground_m is None
        center = np.array([row.x, row.y, row.z if is_absolute else z - SIGHTLINES.mount_m + row.above_ground_m])
        if row.id not in found and (box := _project_box(posed.view, center, shape_of(row.kind), center)):
            found[row.id] = Outlined(row.id, row.kind, row.label, box, False)
    return list(found.values())


def _frame_place(view: View, x: float, y: float, height_m: float) -> list[float] | None:
    """Frame a place from below the ground to above the asset. The ground's height is judged from the camera's."""
    ground = view.center[2] - SIGHTLINES.mount_m
    shape = Shape(2 * PHOTOS.margin_m, height_m + 2 * PHOTOS.margin_m)
    in_view = np.array([x, y, ground + min(height_m, SIGHTLINES.mount_m)])
    return _project_box(view, np.array([x, y, ground + height_m / 2]), shape, in_view)


def _project_box(view: View, center: Array, shape: Shape, in_view: Array) -> list[float] | None:
    """Return the box of a shape in fractions of the photo, or None unless the point `in_view` is in the frame."""
    size, middle = np.array([view.camera.width, view.camera.height]), view.project(in_view)
    if not view.camera.sees(middle):
        return None
    points = np.vstack([middle, view.project(shape.outline(center[None], view.center, _GRID))[0]])
    if view.camera.projection == SPHERICAL:
        turn = view.camera.lens[0] * 2 * np.pi
        points[:, 0] = middle[0] + (points[:, 0] - middle[0] + turn / 2) % turn - turn / 2
    box = np.array([np.nanmin(points, axis=0), np.nanmax(points, axis=0)]) / size
    if view.camera.projection == SPHERICAL and round(turn) == size[0]:
        box[:, 0] -= np.floor(box[0, 0])  # As with a detection, the right edge exceeds 1 across the seam.
    else:
        box = box.clip(0, 1)
    return list(box.round(5).ravel().tolist())

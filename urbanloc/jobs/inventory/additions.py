"""Adds an object that the map has missed, from its pixel in one or more photos."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from urbanloc.errors import InputError, NotFoundError
from urbanloc.ingest import pixels
from urbanloc.ingest.classes import class_of
from urbanloc.ingest.listing import normal_name
from urbanloc.jobs.inventory.reviews import Recorded, check_class, find_object, record
from urbanloc.jobs.inventory.views import PosedPhoto, load_posed
from urbanloc.storage.database import Database, point
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision import marks
from urbanloc.vision.arrays import Array

SEARCHED_PHOTOS = 8  # The nearest photos look most like the marked one.
SEARCH_M = 25.0
SEARCH_PX = 2048  # Photos are compared at no more than this on their longer side.
MIN_BASELINE_M = 0.7  # A nearer photo, as from a car that waits, shows no depth.
SAME_PLACE_M = 0.6  # Two objects of one class stand farther apart than this, unless they are signs on one post.
SAME_HEIGHT_M = 0.15  # The centres of those differ in height by more than this.
SAME_OBJECT_M = 1.5  # An object this near is the marked one if its box holds a mark.

Mark = tuple[str | int, float, float]
"""A photo's name or id, and a pixel in it."""


def add_object(
    stores: Stores,
    region: RegionRecord,
    name: str,
    given: Sequence[Mark],
    size_m: float | None,
    label: str | None,
    about: dict[str, Any],
    apart_from: int | None = None,
) -> Recorded:
    """Add an object, or confirm one that the map already has there, unless that is `apart_from`."""
    db = stores.db
    if not (kind := class_of(name)):
        raise InputError("Give the object's class, such as street_light.")
    check_class(db, region, kind)
    shape, (photos, marked) = marks.shape_of(kind, size_m), _find_marked(db, region, given)
    solution = marks.triangulate([photo.view for photo in photos], marked, shape)
    seen = _search(stores, region, photos, marked, shape, solution and solution[0])
    solution = solution or marks.triangulate([photo.view for photo, _ in seen], np.array([at for _, at in seen]), shape)
    if solution is None:
        raise InputError(
            f"Cannot tell how far from {photos[0].name} the object is. Mark it in another photo too, taken a few "
            "metres away and as near to it as possible."
        )
    position, own_sigma_m = solution
    with db.transaction():
        action, object_id = "confirm", _find_existing(db, region, kind, position, photos, marked, apart_from)
        if object_id is None:
            action, object_id = "add", _insert(db, region, kind, position, own_sigma_m, photos)
            for photo, pixel in seen:
                box = photo.view.box(position, pixel, shape).round(5).tolist()
                example = {"image": photo.uid, "box": box, "class": kind, "kind": "added"}
                db.execute("examples.add", object=object_id, region=region.id, **example)
        added = record(db, region, object_id, lambda _: about | {"action": action})
        part = about | {"part_of": added.review_id}
        if label:
            record(db, region, object_id, lambda _: part | {"action": "relabel", "class": kind, "label": label})
    return added


def split_object(
    stores: Stores, region: RegionRecord, object_id: int, given: Sequence[Mark], about: dict[str, Any]
) -> Recorded:
    """Confirm an object, and add a second one of its class, however near to it that is."""
    with stores.db.transaction():
        kind = find_object(stores.db, region, object_id).kind
        split = record(stores.db, region, object_id, lambda _: about | {"action": "split"})
        added = add_object(stores, region, kind, given, None, None, about | {"part_of": split.review_id}, object_id)
        stores.db.execute("reviews.set_other", review=split.review_id, other=added.object_id)
    return Recorded(added.object_id, split.review_id)


def _find_photo(db: Database, region: RegionRecord, name: str) -> int:
    rows = db.rows("examples.named_photos", region=region.id, name=normal_name(name))
    rows = [row for row in rows if row.is_exact] or rows
    if not rows:
        raise NotFoundError(f"The region {region.name} has no photo {name}. Names are in the view `cameras`.")
    if len(rows) > 1:
        raise InputError(f"{name} may be {rows[0].path} or {rows[1].path}. Give its folder too.")
    return int(rows[0].id)


def _find_marked(db: Database, region: RegionRecord, given: Sequence[Mark]) -> tuple[list[PosedPhoto], Array]:
    photos: list[PosedPhoto] = []
    for name, x, y in given:
        image_id = name if isinstance(name, int) else _find_photo(db, region, name)
        if not (photo := load_posed(db, region, [image_id]).get(image_id)):
            raise InputError(f"{name} has no precise pose. Run `urbanloc build`, or mark a photo that it has posed.")
        if not (camera := photo.view.camera).sees(np.array([x, y])):
            raise InputError(f"{x:g} {y:g} is outside {name}, which is {camera.width} by {camera.height} pixels.")
        if any(photo.id == other.id for other in photos):
            raise InputError(f"{name} is marked twice. Give one pixel in each photo.")
        photos.append(photo)
    return photos, np.array([mark[1:] for mark in given], float)


def _search(
    stores: Stores, region: RegionRecord, photos: list[PosedPhoto], marked: Array, shape: marks.Shape, at: Array | None
) -> list[tuple[PosedPhoto, Array]]:
    """Return the marks, and the object's pixel in the photos nearby that match the first. `at` is its position."""
    first, seen = photos[0], list(zip(photos, marked, strict=True))
    distances, nearby = {}, load_posed(stores.db, region, [], first.view.center[:2].tolist(), 2 * SEARCH_M)
    ahead = at if at is not None else first.view.center + SEARCH_M / 2 * first.view.ray(marked[0])
    for photo in nearby.values():
        distance = math.dist(photo.view.center, first.view.center)
        is_new = photo.blob and all(photo.id != other.id for other in photos)
        if is_new and MIN_BASELINE_M < distance < SEARCH_M and photo.view.camera.sees(photo.view.project(ahead)):
            distances[photo.id] = distance
    others = [nearby[each] for each in sorted(distances, key=distances.__getitem__)[:SEARCHED_PHOTOS]]
    if not (first.blob and others):
        return seen
    views = [photo.view for photo in (first, *others)]
    images = [pixels.decode(stores.blobs.get(str(photo.blob)), SEARCH_PX) for photo in (first, *others)]
    if at is None:
        matches = marks.sweep(views, images, marked[0], shape)
    else:
        is_match = marks.correlate(views, images, at[None], shape)[:, 0] >= marks.MIN_CORRELATION
        matches = {index: views[index].project(at) for index in np.flatnonzero(is_match).tolist()}
    return seen + [(others[index - 1], pixel) for index, pixel in matches.items() if index]


def _find_existing(
    db: Database,
    region: RegionRecord,
    kind: str,
    position: Array,
    photos: list[PosedPhoto],
    marked: Array,
    apart_from: int | None,
) -> int | None:
    sizes = [(photo.view.camera.width, photo.view.camera.height) for photo in photos]
    places = dict(zip((photo.id for photo in photos), marked / sizes, strict=True))
    where = {"class": kind, "x": float(position[0]), "y": float(position[1]), "radius": SAME_OBJECT_M}
    nearby = [row for row in db.rows("examples.neighbours", region=region.id, **where) if row.id != apart_from]
    for other in sorted(nearby, key=lambda row: math.dist((row.x, row.y, row.z), position)):
        boxes = db.rows("examples.boxes_in", object=other.id, images=list(places))
        holds = any(_holds(row.box, places[row.image_id], kind) for row in boxes)
        is_level = kind != "traffic_sign" or abs(other.z - position[2]) <= SAME_HEIGHT_M
        if holds or (is_level and other.distance <= SAME_PLACE_M):
            return int(other.id)
    return None


def _holds(box: list[float], place: Array, kind: str) -> bool:
    """A detector may put one box around all the plates on a post, so only its middle stands for one sign."""
    low, high = np.reshape(box, (2, 2))
    reach = (high - low) / (2, 4 if kind == "traffic_sign" else 2)
    return bool((np.abs(place - (low + high) / 2) <= reach).all())


def _insert(
    db: Database, region: RegionRecord, kind: str, position: Array, own_sigma_m: float, photos: list[PosedPhoto]
) -> int:
    (x, y, z), first = position.tolist(), photos[0]
    lon, lat = map(float, region.frame.to_lonlat(x, y))
    columns = {"class": kind, "x": x, "y": y, "geom": point(lon, lat, z), "images": [photo.id for photo in photos]}
    sigma_m = round(math.hypot(own_sigma_m, first.sigma_m), 3)
    object_id = db.value("examples.add_object", region=region.id, sigma_m=sigma_m, **columns)
    in_camera = (first.view.rotation @ (position - first.view.center)).tolist()
    anchor = {"image": first.uid, "in_camera": in_camera, "own_sigma_m": own_sigma_m}
    db.execute("examples.anchor", object=object_id, region=region.id, **anchor)
    return int(object_id)

"""Fills `asset_visibility`: whether the published photos had a clear view of each entry's place, and when."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

import numpy as np
import shapely
from scipy import ndimage

from urbanloc.geo.raster import Raster
from urbanloc.geo.tiles import Bounds, Tile
from urbanloc.storage import rasters
from urbanloc.storage.blobs import unpack
from urbanloc.storage.database import Row
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.coverage import MIN_VIEWS, SIGHT_M
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sightlines import SIGHTLINES, View, is_blocked_by_surface, trace_sightlines

DAY_S = 86_400
BATCH_LEVEL = 7  # Entries are traced together in squares of 128 m.
MIN_DETECTIONS = 2  # The ray of a single false box passes some entry by chance.
DSM_CELL_M = 1.0
BARE_WINDOW_CELLS = 31  # A morphological opening this wide takes trees and most houses out of a DSM, and keeps slopes.

Points = Callable[[str], dict[int, Array]]


def store_visibility(stores: Stores, region: RegionRecord, entries: list[Row]) -> None:
    @lru_cache(16)
    def points_in(blob: str) -> dict[int, Array]:
        model = Reconstruction.from_arrays(unpack(stores.blobs.get(blob)))
        order = np.argsort(model.seen_in, kind="stable")
        starts = np.searchsorted(model.seen_in[order], np.arange(1, len(model.image_ids)))
        return dict(
            zip(model.image_ids.tolist(), np.split(model.points[model.seen_point[order]], starts), strict=False)
        )

    batches = defaultdict(list)
    for entry in entries:
        batches[Tile.at(BATCH_LEVEL, entry.x, entry.y)].append(entry)
    for _, batch in sorted(batches.items()):
        stores.db.copy("asset_visibility", list(_assess(stores, region, batch, points_in)))


def _assess(stores: Stores, region: RegionRecord, entries: list[Row], points_in: Points) -> Iterator[dict[str, Any]]:
    places, classes = np.array([(row.x, row.y) for row in entries]), np.array([row.kind for row in entries])
    photos = stores.db.rows("register.views", region=region.id, **_around(places, SIGHT_M)._asdict())
    if not photos:
        return
    lines = trace_sightlines(_load_views(stores, region, photos, classes, points_in), places, classes)
    seconds = np.array([_seconds(photo.captured_at) for photo in photos])
    # Photos that were ingested since the last build have not been fused, so their lack of an object means nothing.
    published = np.array([_seconds(row.last_seen) for row in entries])
    lines = lines[~(seconds[lines["view"]] > published[lines["entry"]] + DAY_S)]
    cameras = np.array([(photo.x, photo.y) for photo in photos])
    if len(unblocked := np.flatnonzero(lines["is_large"] & ~lines["is_blocked"])):
        # The city's own data is more likely to agree with its register than with the map.
        entry, view = lines["entry"][unblocked], lines["view"][unblocked]
        shifts = np.array([(row.east_m, row.north_m) for row in entries])[entry]
        start, end = cameras[view] - shifts, places[entry] - shifts
        lines["is_blocked"][unblocked] = _crosses_building(stores, region, start, end) | _crosses_surface(
            stores, region, start, end, lines["height_m"][unblocked]
        )
    spots = np.unique(np.floor(cameras), axis=0, return_inverse=True)[1].ravel()  # A standing camera is one view.
    days = np.nan_to_num(seconds // DAY_S, nan=-np.inf)
    lines = lines[np.argsort(lines["entry"], kind="stable")]
    for row, own in zip(entries, np.split(lines, np.searchsorted(lines["entry"], range(1, len(entries)))), strict=True):
        large, clear = own["view"][own["is_large"]], own["view"][own["is_large"] & ~own["is_blocked"]]
        full_days = (
            day for day in np.unique(days[clear])[::-1] if len({*spots[clear[days[clear] == day]]}) >= MIN_VIEWS
        )
        day = next(full_days, -np.inf)
        sight = (
            "clear" if len({*spots[clear]}) >= MIN_VIEWS else "hidden" if len({*spots[large]}) >= MIN_VIEWS else None
        )
        began = seconds[clear[days[clear] == day]].min() if np.isfinite(day) else None
        yield {
            "asset_id": row.id,
            "sight": sight or "too_small",
            "looked_at": None if began is None else datetime.fromtimestamp(began, UTC),
            "has_detections": bool((own["has_detection"] & (days[own["view"]] >= day)).sum() >= MIN_DETECTIONS),
            "is_by_model": 2 * sum(row.kind in photos[view].by_model for view in clear) > len(clear),
            "sigma_m": min((photos[view].sigma_m or 0 for view in clear), default=0),
        }


def _seconds(time: datetime | None) -> float:
    return time.timestamp() if time else math.nan


def _around(places: Array, margin_m: float) -> Bounds:
    return Bounds(*(places.min(axis=0) - margin_m).tolist(), *(places.max(axis=0) + margin_m).tolist())


def _load_views(
    stores: Stores, region: RegionRecord, photos: list[Row], classes: Array, points_in: Points
) -> list[View]:
    unfused = defaultdict(list)
    images = [photo.id for photo in photos]
    for box in stores.db.rows("register.unfused_detections", images=images, classes=np.unique(classes).tolist()):
        unfused[box.image_id].append(box)
    lon, lat, *attitude = np.array([(row.lon, row.lat, row.heading, row.pitch, row.roll) for row in photos], float).T
    camera_of = cache(Camera.from_colmap)  # One instance of each, which remembers its field of view.
    views = []
    for photo, rotation in zip(photos, region.frame.rotations(lon, lat, np.transpose(attitude)), strict=True):
        camera = camera_of(photo.camera_model, tuple(photo.camera_params), photo.width, photo.height)
        points = (points_in(photo.reconstruction) if photo.reconstruction else {}).get(photo.id, np.zeros((0, 3)))
        boxes = unfused[photo.id]
        pixels = np.array([(box.u % 1 * photo.width, box.v * photo.height) for box in boxes])
        center, kinds = np.array([photo.x, photo.y, photo.z], float), np.array([box.kind for box in boxes])
        views.append(View(camera, rotation, center, photo.classes, points, pixels, kinds))
    return views


def _crosses_building(stores: Stores, region: RegionRecord, start: Array, end: Array) -> Array:
    """Test the lines (N, 2) in plan, since any building is taller than a line from the street."""
    blocked = np.zeros(len(start), bool)
    if rows := stores.db.rows("register.footprints", region=region.id, **_around(np.vstack([start, end]), 0)._asdict()):
        outlines = shapely.from_wkb([wkb for (wkb,) in rows])
        outlines = shapely.transform(outlines, lambda lonlat: np.column_stack(region.frame.from_lonlat(*lonlat.T)))
        length = np.linalg.norm(end - start, axis=1, keepdims=True).clip(2 * SIGHTLINES.obstacle_gap_m)
        short = end - (end - start) * SIGHTLINES.obstacle_gap_m / length
        blocked[shapely.STRtree(outlines).query(shapely.linestrings(np.stack([start, short], 1)), "intersects")[0]] = (
            True
        )
    return blocked


def _crosses_surface(stores: Stores, region: RegionRecord, start: Array, end: Array, height_m: Array) -> Array:
    """Heights are taken from the DSM alone, since those of photos can be metres out."""
    bounds = _around(np.vstack([start, end]), BARE_WINDOW_CELLS * DSM_CELL_M)
    if (dsm := rasters.read(stores, region, "dsm", bounds, DSM_CELL_M)) is None:
        return np.zeros(len(start), bool)
    opened = ndimage.grey_opening(np.where(dsm.valid, dsm.values, np.inf), BARE_WINDOW_CELLS)
    bare = Raster.of_heights(dsm.grid, np.where(dsm.valid, opened, np.nan))
    samples = np.linspace(start, end, round(2 * SIGHT_M / DSM_CELL_M), axis=1)
    ends = np.column_stack([bare.at(*start.T), bare.at(*end.T)])
    surface = dsm.at(*samples.reshape(-1, 2).T).reshape(len(start), -1)
    return is_blocked_by_surface(surface, ends, np.linalg.norm(end - start, axis=1), height_m)

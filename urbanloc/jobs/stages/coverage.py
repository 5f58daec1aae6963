"""Outlines the places in a tile that were looked at: for which classes, and when last."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from typing import Any

import numpy as np
import shapely

from urbanloc.geo import antimeridian
from urbanloc.jobs.stages import halos
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.coverage import CELL_M, View, compute_last_seen

DAY_S = 86_400
NO_TIME = -1e12


def compute(task: Task) -> Output:
    bounds, rows = task.tile.bounds(), task.within("coverage.views", halos.OBJECTS_M)
    if not rows:
        return Output()
    attitudes = [(row.heading, row.pitch, row.roll) for row in rows]
    rotations = task.region.frame.rotations([row.lon for row in rows], [row.lat for row in rows], attitudes)
    camera_of = cache(Camera.from_colmap)  # One instance of each, which remembers its field of view.
    by_classes = defaultdict(list)
    for row, rotation in zip(rows, rotations, strict=True):
        camera = camera_of(row.camera_model, tuple(row.camera_params), row.width, row.height)
        seconds = row.captured_at.timestamp() if row.captured_at else NO_TIME
        view = View(camera, rotation, row.x - bounds.west, row.y - bounds.south, seconds)
        by_classes[tuple(row.classes)].append(view)
    areas = [
        {"classes": list(classes), **area}
        for classes, views in sorted(by_classes.items())
        for area in _areas(task, compute_last_seen(views, task.tile.size))
    ]
    return Output(rows={"covered": areas})


def _areas(task: Task, seconds: Array) -> Iterator[dict[str, Any]]:
    """The cells last seen on each day, as one shape."""
    days, bounds = np.floor(seconds / DAY_S), task.tile.bounds()
    for day in np.unique(days[~np.isnan(days)]):
        edges = np.diff(days == day, axis=1, prepend=False, append=False)
        columns, rows = (indices.reshape(-1, 2) * CELL_M for indices in np.nonzero(edges))
        west, (south, north) = bounds.west + columns[:, 0], bounds.south + rows.T
        shape = shapely.union_all(shapely.box(west, south, west + CELL_M, north)).simplify(0)
        outline = antimeridian.cut(task.region.frame.outline(shape))
        latest = seconds[days == day].max()
        yield {
            "geom": shapely.to_wkb(shapely.multipolygons(shapely.get_parts(outline)), hex=True),
            "last_seen": None if latest == NO_TIME else datetime.fromtimestamp(latest, UTC),
        }

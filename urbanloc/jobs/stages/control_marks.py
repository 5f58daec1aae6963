"""Loads the marks of control and check points in a tile's photos."""

from collections.abc import Mapping

import numpy as np

from urbanloc.jobs.stages.stage import Task
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.sfm.control import MARK


def load_marks(task: Task, halo: float, cameras: Mapping[int, Camera]) -> tuple[Array, Array]:
    """Returns the `MARK`s in the photos whose cameras are given by id, and the mask of those of check points."""
    marks, is_check = [], []
    for row in task.within("control.marks", halo):
        if camera := cameras.get(row.image_id):
            shrunk_px = task.settings.max_image_px * (2 if camera.projection == SPHERICAL else 1)
            size, target = np.array([camera.width, camera.height]), np.array([row.x, row.y, row.z], float)
            noise_px = max(1, size.max() / shrunk_px)
            marks.append((row.point_id, row.image_id, size * (row.across, row.down), target, noise_px))
            is_check.append(row.is_check)
    return np.array(marks, MARK), np.array(is_check, bool)

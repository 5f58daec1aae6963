"""The photos whose poses are precise enough to relate a pixel to a place on the map."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.vision.camera import Camera
from urbanloc.vision.marks import View

SFM_SIGMAS = 0.04, math.radians(0.2)  # How well neighbouring poses agree, in metres and radians.
MAPILLARY_SIGMAS = 0.1, math.radians(0.6)
MAX_STATED = {"max_m": 0.5, "max_deg": 1.0}  # A pose from cameras.csv serves if it is said to be this accurate.


class PosedPhoto(NamedTuple):
    id: int
    uid: str
    blob: str | None
    view: View
    sigma_m: float
    """The horizontal error that it shares with its neighbours."""
    name: str
    is_reconstructed: bool
    """Whether a build posed it. Only then does its height agree with those of other drives."""


def load_posed(
    db: Database, region: RegionRecord, images: Sequence[int], around: Sequence[float] = (0, 0), radius: float = 0
) -> dict[int, PosedPhoto]:
    """Return those of `images` that are posed, and the posed photos within `radius` metres of a position."""
    photos = {}
    where = {"images": list(images), "x": float(around[0]), "y": float(around[1]), "radius": radius}
    for row in db.rows("examples.views", region=region.id, **where, **MAX_STATED):
        if row.rotation:
            rotation, sigmas = np.reshape(row.rotation, (3, 3)), SFM_SIGMAS
        else:
            attitude = row.heading, row.pitch, row.roll
            rotation = region.frame.rotations([row.lon], [row.lat], [attitude])[0]
            is_stated = row.pose_source != "mapillary"
            sigmas = (row.accuracy_m, math.radians(row.accuracy_deg)) if is_stated else MAPILLARY_SIGMAS
        camera = Camera.from_colmap(row.camera_model, row.camera_params, row.width, row.height)
        view = View(camera, rotation, np.array([row.x, row.y, row.z]), *sigmas)
        photos[row.id] = PosedPhoto(row.id, row.uid, row.blob, view, row.sigma_m, row.name, bool(row.rotation))
    return photos

"""Draws the map's points over a localized street photo, for a person to judge the pose by."""

import cv2
import numpy as np

from urbanloc.jobs.localize.methods import Query
from urbanloc.jobs.localize.overlay import LONGEST_SIDE
from urbanloc.vision.arrays import Array
from urbanloc.vision.locating import Pose

WHITE = (255, 255, 255)
_COLORS = ((255, 80, 80), (80, 220, 80), (80, 160, 255), (255, 220, 0), (255, 90, 255), (0, 230, 230), (255, 150, 0))


def draw_points(query: Query, pose: Pose, points: Array, buildings: Array) -> bytes:
    """A JPEG with a ring around each point that matched, in a colour for each building, and the buildings' ids."""
    picture, camera = query.image(LONGEST_SIDE)
    camera = (pose.camera or camera).resized(camera.width, camera.height)
    pixels = np.nan_to_num(camera.pixels((points - pose.center) @ pose.rotation.T), nan=-99).astype(int)
    colors = {id: _COLORS[number % len(_COLORS)] for number, id in enumerate(pose.buildings)}
    for pixel, id in zip(pixels.tolist(), buildings.tolist(), strict=True):
        cv2.circle(picture, pixel, 3, colors.get(id, WHITE), 1, cv2.LINE_AA)
    for id in pose.buildings[: len(_COLORS)]:
        middle = np.median(pixels[buildings == id], axis=0).astype(int).tolist()
        cv2.putText(picture, str(id), middle, cv2.FONT_HERSHEY_SIMPLEX, 0.6, colors[id], 2, cv2.LINE_AA)
    return cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()

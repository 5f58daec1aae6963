"""Draws the map over a localized photo, for a person to judge the pose by."""

import cv2
import numpy as np

from urbanloc.jobs.localize.methods import Query
from urbanloc.jobs.stages.region_renderer import MAX_DISTANCE_M, RegionRenderer
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.locating import Pose

WHITE = (255, 255, 255)
_COLORS = ((255, 80, 80), (80, 220, 80), (80, 160, 255), (255, 220, 0), (255, 90, 255), (0, 230, 230), (255, 150, 0))
LONGEST_SIDE = 1600
SQUARES = 10
OUTLINE = (255, 230, 0)


class Overlay:
    def __init__(self, stores: Stores, region: RegionRecord) -> None:
        self._renderer = RegionRenderer(stores, region, "all", "auto", or_level=True)

    def draw(self, query: Query, pose: Pose) -> bytes:
        """A JPEG with the orthophoto in every other square of a chessboard, and the buildings outlined."""
        picture, camera = query.image(LONGEST_SIDE)
        camera = (pose.camera or camera).resized(camera.width, camera.height)
        layers = [layer for layer in self._renderer.layers if layer in ("color", "ids")]
        views = self._renderer.render(camera, pose.rotation[None], pose.center[None], layers, MAX_DISTANCE_M)
        rows, columns = np.indices(picture.shape[:2]) * SQUARES // max(picture.shape)
        shown = ((rows + columns) % 2 == 1) & (views.color[0, ..., 3] == 255)
        picture[shown] = views.color[0, shown, :3]
        if views.ids is not None:
            ids = views.ids[0].astype(np.float64)
            picture[cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, np.ones((2, 2))) > 0] = OUTLINE
        return cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()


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

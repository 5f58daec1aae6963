"""Draws the map over a localized photo, for a person to judge the pose by."""

import cv2
import numpy as np

from urbanloc.jobs.localize.methods import Query
from urbanloc.jobs.stages.region_renderer import MAX_DISTANCE_M, RegionRenderer
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.locating import Pose

LONGEST_SIDE = 1600
SQUARES = 10
OUTLINE = (255, 230, 0)


class Overlay:
    def __init__(self, stores: Stores, region: RegionRecord) -> None:
        self._renderer = RegionRenderer(stores, region, "all", "auto")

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

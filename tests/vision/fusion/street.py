"""A straight street along the x axis, with exactly the drives and detections that a test asks for."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from urbanloc.ingest.classes import CLASSES
from urbanloc.jobs.stages.fusion_inputs import make_detections
from urbanloc.vision.camera import PANORAMA, Camera
from urbanloc.vision.fusion import Points, Views, fuse_detections

CAMERAS = {
    "perspective": Camera.from_colmap("RADIAL", [900, 800, 600, -0.05, 0.01], 1600, 1200),
    "fisheye": Camera.from_colmap("RADIAL_FISHEYE", [600, 800, 600, -0.03, 0.002], 1600, 1200),
    "panorama": Camera.from_colmap(PANORAMA, [], 4000, 2000),
}
LOOKING_EAST = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])
MOUNT_M = 1.6


@dataclass
class StreetObject:
    """An upright rectangle. It moves by `speed` metres for each metre of the camera's."""

    x: float
    y: float
    z: float = 2.5
    name: str = "traffic_sign"
    label: str = "stop"
    width: float = 0.6
    height: float = 0.6
    facing: float = 270.0
    speed: float = 0.0
    when: Callable[[int, int], bool] = lambda drive, frame: True

    def corners(self, camera_x):
        side = np.array([np.cos(np.radians(self.facing)), -np.sin(np.radians(self.facing)), 0]) * self.width / 2
        center = np.array([self.x + self.speed * camera_x, self.y, self.z])
        return np.array([center + a * side + (0, 0, b * self.height / 2) for a in (-1, 1) for b in (-1, 1)])


@dataclass
class Drive:
    error: tuple[float, float, float] = (0, 0, 0)
    camera: str = "perspective"
    xs: np.ndarray = field(default_factory=lambda: np.arange(0.0, 60, 3))
    day: float = 0.0
    searched: bool = True
    rigid: bool = False


def observe(placed, drives, point_on=()):
    """Views, detections and points. Each thing in `point_on` has an SfM point at its centre."""
    random, rows, found, points = np.random.default_rng(0), [], [], []
    for number, drive in enumerate(drives):
        camera = CAMERAS[drive.camera]
        size = np.array([camera.width, camera.height])
        for frame, x in enumerate(drive.xs):
            center = np.array([x, 0, MOUNT_M])
            for item in placed:
                corners = item.corners(x)
                pixels = camera.pixels((corners - center) @ LOOKING_EAST.T)
                if camera.sees(pixels).all() and np.linalg.norm(corners[0] - center) < 35 and item.when(number, frame):
                    pixels[:, 0] += size[0] * (pixels[:, 0] < pixels[:, 0].max() - size[0] / 2)
                    box = np.array([pixels.min(axis=0), pixels.max(axis=0)]) + random.normal(0, 0.7, (2, 2))
                    found.append((len(rows), item.name, item.label, (box / size).ravel()))
                    if item in point_on:
                        points.append((len(rows), pixels.mean(axis=0), corners.mean(axis=0)))
            seconds = 86400 * drive.day + frame / 3
            rows.append((list(CAMERAS).index(drive.camera), center + drive.error, number, seconds, drive.rigid))
    camera, centers, sequence, seconds, rigid = map(np.array, zip(*rows, strict=True))
    jitter, drift, angle = np.where(rigid, [[0.04], [0.5], [0.004]], [[0.1], [1.5], [0.01]])
    rotations, searched = np.tile(LOOKING_EAST, (len(rows), 1, 1)), [CLASSES * drives[i].searched for i in sequence]
    views = Views(
        [*CAMERAS.values()], camera, rotations, centers, sequence, seconds, jitter, drift, angle, angle, rigid, searched
    )
    view, classes, labels, boxes = map(np.array, zip(*found, strict=True))
    detections = make_detections(view, classes, labels, np.full(len(view), np.nan), boxes, [None] * len(view))
    return views, detections, Points(*map(np.array, zip(*points, strict=True))) if points else None


def located(placed, drives, point_on=()):
    """The objects that fusion finds, from west to east and from the ground up."""
    objects = fuse_detections(*observe(placed, drives, point_on)).objects
    return objects[np.lexsort((objects["position"][:, 2], objects["position"][:, 0].round()))]


def furniture():
    """Enough to show each drive's drift and how good its detector is."""
    return [StreetObject(x, 5 * (-1) ** x, label=f"sign {x}") for x in (21, 28, 37, 50, 55)]

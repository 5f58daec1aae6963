"""Training samples for the segmenter: renders of the orthophoto, labelled by the city model."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import NADIR
from urbanloc.vision.render import Renderer

SIDE = 224  # Pixels: 16 of the backbone's patches.
PIXEL_M = 0.12, 0.5  # The range of ground sample distances at the middle of a view.
MAX_TILT_DEG = 55.0
CAMERA = Camera.from_colmap("SIMPLE_PINHOLE", [320, SIDE / 2, SIDE / 2], SIDE, SIDE)
_KINDS = 64  # This many styles of facade are drawn for each view.


class TrainingSample(NamedTuple):
    image: Array  # RGB bytes (SIDE, SIDE, 3).
    buildings: Array
    known: Array  # It is False where the orthophoto or the model does not reach.


class TrainingArea(NamedTuple):
    """A part of the map to take views of."""

    colors: Renderer
    labels: Renderer
    targets: Array  # Points on buildings (N, 3), in the map's frame.
    modelled: Array  # The south-west and north-east corners (2, 2) of what the model covers.


def render_training_sample(site: TrainingArea, random: np.random.Generator) -> TrainingSample:
    """Render a view from a random aerial pose, with synthetic facades and photometric augmentation."""
    distance = CAMERA.focal * math.exp(random.uniform(*np.log(PIXEL_M)))
    tilt = max(0.0, random.uniform(-0.3, 1)) * MAX_TILT_DEG
    # A part of a wide photo may have any side of a building uppermost.
    angles = random.uniform(0, 360), tilt, random.normal(0, 30)
    rotation = NADIR @ Rotation.from_euler("ZXZ", angles, degrees=True).as_matrix().T
    target = random.choice(site.targets) + np.append(random.normal(0, 0.1 * distance, 2), 0)
    center = target - distance * rotation[2]
    view = site.colors.render(CAMERA, rotation, center, ("color", "depth")).to_host()
    ids = site.labels.render(CAMERA, rotation, center, ["ids"]).to_host().ids[0]

    rays = CAMERA.rays(np.indices((SIDE, SIDE)).T + 0.5).reshape(SIDE, SIDE, 3) @ rotation
    points = (rays * np.nan_to_num(view.depth[0])[..., None] + (center - target)).astype(np.float32)
    normals = np.cross(*np.gradient(points, axis=(0, 1)))
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-9
    image, photographed = view.color[0, ..., :3].astype(np.float32), view.color[0, ..., 3] == 255
    walls = (ids > 0) & (abs(normals[..., 2]) < 0.3)
    # By each building's first pixel, since its id depends on the order of ingestion.
    _, firsts, owners = np.unique(ids[walls], return_index=True, return_inverse=True)
    image[walls] = _paint_facades(points[walls], normals[walls], firsts[owners] % _KINDS, random)
    places = points[..., :2] + target[:2]
    known = (photographed | walls) & ((places > site.modelled[0]) & (places < site.modelled[1])).all(axis=-1)
    if (blank := ~photographed & ~walls).any() and not blank.all():
        image[blank] = image[~blank].mean(axis=0)
    return TrainingSample(_augment(image, random), ids > 0, known)


def _paint_facades(points: Array, normals: Array, kinds: Array, random: np.random.Generator) -> Array:
    """An orthophoto shows no walls, so they are made up: any colour, with rows of windows, lit from any side."""

    def each(low: float, high: float, count: int = 1) -> Array:
        return random.uniform(low, high, (_KINDS, count))[kinds]

    along = np.where(abs(normals[:, 0]) > abs(normals[:, 1]), points[:, 1], points[:, 0])
    cells = np.column_stack([along, points[:, 2]]) / each(2.0, 4.0, 2)
    windows = (cells % 1 < each(0.2, 0.8, 2)).all(axis=1, keepdims=True)
    colors = each(90, 230) * each(0.8, 1.2, 3) * np.where(windows, each(0.2, 1.1), 1)
    light = 0.75 + 0.25 * np.tanh(normals @ random.normal(size=3)) + random.normal(0, 0.05, len(points))
    return np.asarray(colors * light[:, None])


def _augment(image: Array, random: np.random.Generator) -> Array:
    """Augment colour, gamma, blur and noise. Grey samples, some inverted, stand in for thermal photos."""
    grey = image.mean(axis=-1, keepdims=True)
    if random.random() < 0.2:
        grey = image @ random.dirichlet(np.ones(3))[:, None].astype(np.float32)
        image = np.repeat(255 - grey if random.random() < 0.3 else grey, 3, axis=-1)
    else:
        image = (grey + (image - grey) * random.uniform(0.6, 1.4)) * random.uniform(0.88, 1.12, 3)
    image = 255 * (image.clip(0, 255).astype(np.float32) / 255) ** math.exp(random.uniform(-0.4, 0.4))
    grain = random.standard_normal((SIDE, SIDE, 1), np.float32) * random.uniform(0, 5)
    return np.asarray((cv2.GaussianBlur(image, (5, 5), random.uniform(0.3, 0.9)) + grain).clip(0, 255), np.uint8)

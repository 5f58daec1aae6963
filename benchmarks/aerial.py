"""What the benchmarks of `--method ortho` share: the real sets, and photos made from an orthophoto."""

from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd

from benchmarks.harness import data
from urbanloc.ingest import pixels
from urbanloc.ingest.cameras_csv import read_cameras
from urbanloc.jobs.stages.region_renderer import MAX_DISTANCE_M, RegionRenderer
from urbanloc.vision.aerial import alignment
from urbanloc.vision.aerial.rectification import attitude
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import NADIR

SETS = {
    "ortholoc-same": ("ortholoc", "ortho_same_season.tif", "dsm_flat.tif", ""),
    "ortholoc-other": ("ortholoc", "ortho_other_season.tif", "dsm_flat.tif", ""),
    "ngi": ("ngi", "sentinel2_b432_byte.tif", "dem.tif", ""),
    **{
        f"tuniu-{frame}": ("tuniu", f"ortho_without_100_0005_{frame}.tif", "dsm.tif", frame)
        for frame in ("0018", "0136", "0140", "0142")
    },
}
"""The folder, the orthophoto, the heights, and what the names of its photos hold."""
CAMERA = Camera.from_colmap("SIMPLE_PINHOLE", [520, 320, 240], 640, 480)


class Photo(NamedTuple):
    image: np.ndarray
    camera: Camera
    rotation: np.ndarray
    center: np.ndarray


def ingested(workspace, name):
    folder, ortho, dsm, _ = SETS[name]
    region = workspace.region(name)
    region.ingest_ortho(data(f"aerial/{folder}/{ortho}"))
    region.ingest_dsm(data(f"aerial/{folder}/{dsm}"))
    return region


def truths(name):
    folder, *_, part = SETS[name]
    return list(pd.read_csv(data(f"aerial/{folder}/truth.csv")).query(f"name.str.contains('{part}')").itertuples())


def real_photos(name, frame):
    folder = data(f"aerial/{SETS[name][0]}/queries")
    for true in truths(name):
        file, lens = (folder / true.name).read_bytes(), read_cameras(folder / "cameras.csv")[true.name]
        camera = Camera.from_colmap(lens["camera_model"], lens["camera_params"], *pixels.decode(file).shape[1::-1])
        image = pixels.decode(file, alignment.OPTIONS.longest_side)
        rotation = frame.rotations(true.lon, true.lat, [true.heading, true.pitch, true.roll])[0]
        center = np.array([*frame.from_lonlat(true.lon, true.lat), true.alt])
        yield Photo(image, camera.resized(*image.shape[1::-1]), rotation, center)


def as_poster(image, background, share, random, wanted=None):
    """Returns `background`, with a part of `image` over the given share of it.

    That part is a random one, or the one with the most of the pixels that are true in `wanted`.
    """
    pasted = cv2.resize(background, image.shape[1::-1])
    size = (np.array(image.shape[:2]) * share**0.5).astype(int)
    starts = random.integers(image.shape[:2] - size)
    if wanted is not None:
        counts = cv2.matchTemplate(wanted.astype(np.float32), np.ones(size, np.float32), cv2.TM_CCORR)
        starts = np.unravel_index(counts.argmax(), counts.shape)
    kept = tuple(slice(start, start + side) for start, side in zip(starts, size, strict=True))
    pasted[kept] = image[kept]
    return pasted


class Studio:
    """Tilted views of a region's orthophoto, lit and blurred anew."""

    def __init__(self, region):
        self._renderer = RegionRenderer(region._session.stores, region._record, "dsm", "auto", or_level=True)

    def distance(self, rotation, center):
        """To the ground, along the camera's axis."""
        return self._render(CAMERA.resized(3, 3), rotation, center).depth[0, 1, 1]

    def covers(self, photo):
        """Returns the mask of the photo's pixels that the orthophoto has."""
        return self._render(*photo[1:]).color[0, ..., 3] == 255

    def shoot(self, random, low, high, distances):
        """Aimed between two corners, and wholly of the orthophoto."""
        while True:
            rotation = attitude(random.uniform(0, 360), random.uniform(-90, -60))
            middle = np.array([*random.uniform(low, high), 9000])
            middle[2] -= self.distance(NADIR, middle)
            center = middle - np.exp(random.uniform(*np.log(distances))) * rotation[2]
            if np.isfinite(middle[2]) and self._render(CAMERA.resized(16, 12), rotation, center).color[..., 3].all():
                break
        view = self._render(CAMERA, rotation, center).color[0, ..., :3] / 255
        light = cv2.resize(random.uniform(0.6, 1.2, (5, 6)), view.shape[1::-1], interpolation=cv2.INTER_CUBIC)
        view = cv2.GaussianBlur(
            view ** random.uniform(0.7, 1.4, 3) * light[..., None], (0, 0), random.uniform(0.5, 1.5)
        )
        image = (255 * view + random.normal(0, 5, view.shape)).clip(0, 255).astype(np.uint8)
        return Photo(image, CAMERA, rotation, center)

    def _render(self, camera, rotation, center):
        return self._renderer.render(camera, rotation[None], center[None], ("color", "depth"), MAX_DISTANCE_M)

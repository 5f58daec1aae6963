"""Writes COLMAP's binary model a tile at a time. pycolmap would hold the whole city in memory to do it."""

import json
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.storage.database import Database, Row
from urbanloc.storage.regions import RegionRecord
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.colmap import as_colmap
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.bundle import reprojection_errors

_QUARTER_TURNS = {1: 0, 6: 1, 3: 2, 8: 3}
"""Anticlockwise, from the upright photo to its stored pixels. No pose fits the mirrored orientations."""
_QUARTER_TURN = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])


def write_colmap(
    folder: Path, scenes: Iterator[Reconstruction], db: Database, region: RegionRecord, origin: Array
) -> int:
    """Positions count from `origin`, since viewers hold them as float32. Each image has a camera of its own."""
    folder.mkdir()
    facts = {"crs": region.crs, "height_reference": region.height_reference, "origin": origin.tolist()}
    (folder / "georeference.json").write_text(json.dumps(facts, indent=2) + "\n")
    images = points = 0
    with ExitStack() as stack:
        files = [stack.enter_context((folder / f"{name}.bin").open("wb")) for name in ("cameras", "images", "points3D")]
        for file in files:
            file.seek(8)
        for scene in scenes:
            rows = {row.id: row for row in db.rows("align.names", ids=scene.image_ids.tolist())}
            usable = [image in rows and rows[image].orientation in _QUARTER_TURNS for image in scene.image_ids.tolist()]
            scene = scene.with_images(np.array(usable))
            scene = replace(scene, centers=scene.centers - origin, points=scene.points - origin)
            places = _write_images(files[0], files[1], scene, rows, images + 1, points + 1)
            _write_points(files[2], scene, np.column_stack([scene.seen_in + images + 1, places]), points + 1)
            images, points = images + len(scene.image_ids), points + len(scene.points)
        for file, count in zip(files, (images, images, points), strict=True):
            file.seek(0)
            file.write(struct.pack("<Q", count))
    return images


def _write_images(
    cameras: BinaryIO, images: BinaryIO, scene: Reconstruction, rows: dict[int, Row], first_image: int, first_point: int
) -> Array:
    """Returns each observation's place among those of its image."""
    places = np.zeros(len(scene.seen_in), int)
    for index, image_id in enumerate(scene.image_ids.tolist()):
        seen, number = np.flatnonzero(scene.seen_in == index), first_image + index
        places[seen] = np.arange(len(seen))
        camera, pixels, rotation = scene.camera(index), scene.pixels[seen].astype(float), scene.rotations[index]
        for _ in range(_QUARTER_TURNS[rows[image_id].orientation]):
            camera, pixels, rotation = *_turned(camera, pixels), _QUARTER_TURN @ rotation
        model, pixels = as_colmap(camera, pixels)
        cameras.write(
            struct.pack("<IiQQ", number, int(model.model), model.width, model.height) + model.params.tobytes()
        )
        pose = (*Rotation.from_matrix(rotation).as_quat(scalar_first=True), *(-rotation @ scene.centers[index]))
        images.write(struct.pack("<I7dI", number, *pose, number) + rows[image_id].name.encode() + b"\0")
        observations = np.rec.fromarrays(
            [*pixels.T, scene.seen_point[seen] + np.int64(first_point)], formats="<f8,<f8,<i8"
        )
        images.write(struct.pack("<Q", len(seen)) + observations.tobytes())
    return places


def _turned(camera: Camera, pixels: Array) -> tuple[Camera, Array]:
    fx, fy, cx, cy, *radial, p1, p2 = camera.lens
    lens = (fy, fx, cy, camera.width - cx, *radial, -p2, p1)
    return Camera(camera.projection, camera.height, camera.width, lens), pixels[:, ::-1] * (1, -1) + (0, camera.width)


def _write_points(file: BinaryIO, scene: Reconstruction, tracks: Array, first_point: int) -> None:
    lengths = np.bincount(scene.seen_point)
    errors = np.bincount(scene.seen_point, reprojection_errors(scene, np.ones(len(scene.image_ids)))) / lengths
    each_track = np.split(tracks.astype("<u4"), np.cumsum(lengths))
    for number, (position, color, error) in enumerate(
        zip(scene.points.tolist(), scene.colors.tolist(), errors, strict=True)
    ):
        track = each_track[number]
        file.write(
            struct.pack("<Q3d3BdQ", first_point + number, *position, *color, error, len(track)) + track.tobytes()
        )

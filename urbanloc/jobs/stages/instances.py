"""The stage `instances`: labels a tile's photos and points with buildings' ids, and learns to recognize them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from urbanloc.errors import InputError
from urbanloc.jobs.stages import halos
from urbanloc.jobs.stages.patches import unpack_patches
from urbanloc.jobs.stages.reconstruction_io import load_reconstruction
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage import buildings
from urbanloc.storage.blobs import pack, unpack
from urbanloc.storage.database import Row, as_bits, point
from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.render import Mesh
from urbanloc.vision.street.labels import FIRST_CLUSTER, label
from urbanloc.vision.street.landmarks import Landmarks, Points, doubts_of, mean_descriptors
from urbanloc.vision.street.lessons import Lessons
from urbanloc.vision.street.patches import Layout
from urbanloc.vision.street.recognizer import Recognizer
from urbanloc.vision.street.words import Words

INDEXED_POINTS = 384
"""Of each building. The index thus grows with the city's buildings, and not with how often they are driven past."""


def compute(task: Task) -> Output:
    scene, references = _load(task)
    if not len(scene.points):
        return Output()
    blobs, doubts = task.stores.blobs, doubts_of(scene)
    mesh = Mesh(*buildings.read_triangles(task.stores.db, task.region, task.tile.bounds(halos.OBJECTS_M)))
    labels = label(scene, doubts, mesh, halos.OBJECTS_M)

    def descriptors(image: int, seen: Array) -> Array:
        features, keypoints = unpack(blobs.get(references[image].features)), scene.keypoints[seen]
        # A tile whose poses failed to build still refers, by number, to features that may since have changed.
        if keypoints.max() >= len(features["positions"]) or not np.allclose(
            features["positions"][keypoints], scene.pixels[seen] / scene.sizes[image], atol=1e-3
        ):
            raise InputError("its poses are older than its photos' features")
        return np.asarray(features["descriptors"][keypoints])

    points = Points(scene.points, doubts, mean_descriptors(scene, descriptors), labels.points)
    landmarks = Landmarks.of(scene, points, np.array([row.sigma_m for row in references]))
    middles = {id: np.median(landmarks.points.xyz[landmarks.on(id)], axis=0) for id in np.unique(labels.points) if id}
    lessons = Lessons(labels.patches)
    for image in sorted(range(len(references)), key=lambda image: references[image].uid):
        lessons.add(image, Layout.of(scene.camera(image)), unpack_patches(blobs.get(references[image].patches)))
    low, high = scene.centers[:, :2].min(axis=0).tolist(), scene.centers[:, :2].max(axis=0).tolist()
    tile = {
        "region_id": task.region.id,
        "blob": blobs.put(task.region.prefix, pack(landmarks.to_arrays())),
        "cameras": f"{tuple(low)},{tuple(high)}",
        "features": task.settings.features,
    }
    rows: dict[str, Any] = {
        "street_tile": [tile],
        "street_word": word_rows(task.region.id, landmarks.points[landmarks.best_seen(INDEXED_POINTS)]),
        "instance": list(_instance_rows(task, landmarks, middles)),
    }
    summary = {"images": len(references), "points": len(points), "buildings": len(middles)}
    return Output(pack(vars(Recognizer.trained(lessons, middles, scene.centers))), rows, summary)


def _load(task: Task) -> tuple[Reconstruction, list[Row]]:
    scene = load_reconstruction(task.stores.blobs, task.neighbours("align", rings=0).values())
    rows = task.stores.db.rows("instances.references", region=task.region.id, **task.tile._asdict())
    by_id = {row.id: row for row in rows}
    scene = scene.with_images(np.isin(scene.image_ids, list(by_id)), min_views=2)
    return scene, [by_id[image] for image in scene.image_ids.tolist()]


def _instance_rows(task: Task, landmarks: Landmarks, middles: dict[int, Array]) -> Iterator[dict[str, Any]]:
    for id, (x, y, z) in middles.items():
        lon, lat = task.region.frame.to_lonlat(x, y)
        yield {
            "building_id": int(id),
            "source": "model" if id < FIRST_CLUSTER else "cluster",
            "points": len(landmarks.on(id)),
            "geom": point(float(lon), float(lat), z),
        }


def word_rows(region: int, points: Points) -> list[dict[str, Any]]:
    words, codes = Words.of(points.descriptors)
    return [
        {"region_id": region, "building_id": building, "word": word, "code": code}
        for building, word, code in zip(points.buildings.tolist(), words.tolist(), as_bits(codes), strict=True)
    ]

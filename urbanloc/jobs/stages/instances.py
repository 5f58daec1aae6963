"""The stage `instances`: triangulates a tile's XFeat points, labels them by building, and learns to recognize those."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest.pixels import decode
from urbanloc.jobs.stages import halos
from urbanloc.jobs.stages.feature_io import unpack_features
from urbanloc.jobs.stages.patches import unpack_patches
from urbanloc.jobs.stages.reconstruction_io import load_reconstruction
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage import buildings
from urbanloc.storage.blobs import pack
from urbanloc.storage.database import Row, as_bits, point
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.keypoints import Keypoints
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.render import Mesh
from urbanloc.vision.street.features import (
    SFM_FEATURES,
    XFEAT_FEATURES,
    FeatureOptions,
    extract_features,
    extract_xfeat,
)
from urbanloc.vision.street.labels import FIRST_CLUSTER, label
from urbanloc.vision.street.landmarks import Landmarks, Points, covariance_roots, mean_descriptors
from urbanloc.vision.street.lsh import Words
from urbanloc.vision.street.patches import Layout
from urbanloc.vision.street.recognizer import Recognizer
from urbanloc.vision.street.training_samples import TrainingSamples
from urbanloc.vision.street.triangulation import triangulate

INDEXED_POINTS = 384
"""Of each building. The index thus grows with the city's buildings, and not with how often they are driven past."""


def compute(task: Task) -> Output:
    scene, references = _load(task)
    if not len(scene.points):
        return Output()
    blobs, stored = task.stores.blobs, [_stored_features(task, scene, *each) for each in enumerate(references)]
    parts = [_points(scene, stored, SFM_FEATURES)]
    summary = {"images": len(references)}
    if "weights" in task.unit.wanted:  # The fingerprint names XFeat's weights if the build began with them.
        features = [_extract(task, scene.camera(image), row) for image, row in enumerate(references)]
        parts.append(_points(learned := triangulate(scene, features), features, XFEAT_FEATURES))
        scene, summary["xfeat_points"] = _with_points_of(scene, learned), len(learned.points)
    points = Points.joined(parts)
    mesh = Mesh(*buildings.read_triangles(task.stores.db, task.region, task.tile.bounds(halos.OBJECTS_M)))
    labels = label(scene, points.covariance_roots, mesh, halos.OBJECTS_M)
    points.buildings = labels.points
    landmarks = Landmarks.of(scene, points, np.array([row.sigma_m for row in references]))
    middles = {id: np.median(landmarks.points.xyz[landmarks.on(id)], axis=0) for id in np.unique(labels.points) if id}
    samples = TrainingSamples(labels.patches)
    for image in sorted(range(len(references)), key=lambda image: references[image].uid):
        samples.add(image, Layout.of(scene.camera(image)), unpack_patches(blobs.get(references[image].patches)))
    low, high = scene.centers[:, :2].min(axis=0).tolist(), scene.centers[:, :2].max(axis=0).tolist()
    tile = {
        "region_id": task.region.id,
        "blob": blobs.put(task.region.prefix, pack(landmarks.to_arrays(), compress=True)),
        "cameras": f"{tuple(low)},{tuple(high)}",
        "features": task.settings.features,
    }
    rows: dict[str, Any] = {
        "street_tile": [tile],
        "street_word": word_rows(task.region.id, landmarks.points[landmarks.best_seen(INDEXED_POINTS)]),
        "instance": list(_instance_rows(task, landmarks, middles)),
    }
    summary |= {"points": len(points), "buildings": len(middles)}
    recognizer = Recognizer.trained(samples, middles, scene.centers)
    return Output(pack(recognizer.to_arrays(), compress=True), rows, summary)


def _load(task: Task) -> tuple[Reconstruction, list[Row]]:
    scene = load_reconstruction(task.stores.blobs, task.neighbours("align", rings=0).values())
    rows = task.stores.db.rows("instances.references", region=task.region.id, **task.tile._asdict())
    by_id = {row.id: row for row in rows}
    scene = scene.with_images(np.isin(scene.image_ids, list(by_id)), min_views=2)
    return scene, [by_id[image] for image in scene.image_ids.tolist()]


def _points(scene: Reconstruction, features: list[Keypoints], options: FeatureOptions) -> Points:
    """They lie on no building yet."""
    focals = np.array([scene.camera(image).resized(*each.size.tolist()).focal for image, each in enumerate(features)])
    roots, count = covariance_roots(scene, options.noise_px / focals), len(scene.points)
    descriptors = mean_descriptors(scene, [each.descriptors for each in features])
    return Points(scene.points, roots, descriptors, np.zeros(count, np.int64), np.full(count, options.is_xfeat))


def _with_points_of(scene: Reconstruction, other: Reconstruction) -> Reconstruction:
    """Both have the same photos."""
    both, count = Reconstruction.joined([scene, other]), len(scene.centers)
    both.seen_in %= count
    return both.with_images(np.arange(2 * count) < count)


def _extract(task: Task, camera: Camera, reference: Row) -> Keypoints:
    """These are not stored: they take as long to find as to match, and would add 140 KB for each photo."""
    rgb = decode(task.stores.blobs.get(reference.photo), XFEAT_FEATURES.longest_side(camera))
    return extract_features(rgb, camera, extract_xfeat, XFEAT_FEATURES)


def _stored_features(task: Task, scene: Reconstruction, image: int, reference: Row) -> Keypoints:
    features, seen = unpack_features(task.stores.blobs.get(reference.features)), scene.seen_in == image
    positions, keypoints = features.positions, scene.keypoints[seen]
    # A tile whose poses failed to build still refers, by number, to features that may since have changed.
    if keypoints.max(initial=-1) >= len(positions) or not np.allclose(
        positions[keypoints], scene.pixels[seen] / scene.sizes[image], atol=1e-3
    ):
        raise InputError("its poses are older than its photos' features")
    return Keypoints(positions * features.size, features.descriptors, features.size)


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

"""What fusion needs of a tile and its halo: the best pose of each image, the detections, and the SfM points."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from urbanloc.geo.frame import Frame
from urbanloc.jobs.stages.halos import OBJECTS_M
from urbanloc.jobs.stages.reconstruction_io import load_reconstruction
from urbanloc.jobs.stages.stage import Task
from urbanloc.storage.blobs import pack, unpack
from urbanloc.storage.database import Row
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.fusion import Detections, Points, SecondLooks, Views
from urbanloc.vision.priors import SENSORS

# Labels such as Mapillary's `object--traffic-sign--back`, `general--traffic-sign--g1` and `...-upright-side`.
_VAGUE = re.compile(r"traffic.sign|[\W_](back|side)\W*$", re.IGNORECASE)
_BACK = re.compile(r"[\W_]back\W*$", re.IGNORECASE)
_UNMEASURED_TILT_DEG = 8.0
_VOUCHED_SCORE = 0.3  # A source has chosen its own threshold, so none of its scores counts as less than this.


@dataclass(frozen=True)
class FusionInputs:
    views: Views
    detections: Detections
    points: Points
    detection_ids: Array
    by_model: Array  # A mask of the detections that the stage `detect` made.
    image_ids: list[int]  # Each view has one.


def load_fusion_inputs(task: Task) -> FusionInputs | None:
    """Return None where no detection is in an image with a known direction."""
    poses = {pose.image_id: pose for pose in task.within("objects.poses", OBJECTS_M)}
    images = [row for row in task.within("images.in_bounds", OBJECTS_M) if row.id in poses or row.heading is not None]
    images.sort(key=lambda image: "sfm" if image.id in poses else image.pose_source)
    view_of = {image.id: view for view, image in enumerate(images)}
    found = [
        row for row in task.within("objects.detections", OBJECTS_M, outlines=bool(poses)) if row.image_id in view_of
    ]
    if not found:
        return None
    found.sort(key=lambda row: view_of[row.image_id])
    ids, image_ids, classes, labels, given, boxes, outlines, by_model = zip(*found, strict=True)
    scores = np.where(by_model, np.array(given, float), np.maximum(np.array(given, float), _VOUCHED_SCORE))
    view = np.array([view_of[image] for image in image_ids])
    detections = make_detections(view, np.array(classes), np.array(labels), scores, boxes, outlines)
    searched = dict(task.within("objects.inspections", OBJECTS_M))
    views = make_views(task.region.frame, images, poses, searched)
    points = _load_points(task, {image: view_of[image] for image in poses})
    return FusionInputs(views, detections, points, np.array(ids), np.array(by_model), list(view_of))


def pack_looks(looks: SecondLooks, inputs: FusionInputs, recipe: str) -> bytes:
    """`recipe` stands for the model and the captions."""
    arrays = {"detection_ids": inputs.detection_ids[looks.detection], "recipe": np.array(recipe)}
    return pack(arrays | {"classes": looks.classes, "log_odds": looks.log_odds})


def load_looks(task: Task, inputs: FusionInputs, recipe: str | None = None) -> SecondLooks:
    """Return the looks of the tile's last `verify` whose detections remain. With a `recipe`, only if it is theirs."""
    key = task.neighbours("verify", rings=0).get(task.tile)
    blob = unpack(task.stores.blobs.get(key)) if key else {}
    if not blob or (recipe and recipe != str(blob.get("recipe"))):
        return SecondLooks()
    _, detection, row = np.intersect1d(inputs.detection_ids, blob["detection_ids"], return_indices=True)
    return SecondLooks(detection, blob["classes"], blob["log_odds"][row])


def make_detections(
    view: Array,
    classes: Array,
    labels: Array,
    scores: Array,
    boxes: ArrayLike,
    outlines: Sequence[Sequence[float] | None],
) -> Detections:
    names, name = np.unique(labels, return_inverse=True)
    vague, from_behind = (np.array([bool(rule.search(each)) for each in names])[name] for rule in (_VAGUE, _BACK))
    return Detections(
        view,
        classes,
        labels,
        vague | (labels == classes) | (labels == ""),
        from_behind,
        scores,
        np.array(boxes),
        outlines,
    )


def make_views(frame: Frame, images: list[Row], poses: dict[int, Row], searched: dict[int, list[str]]) -> Views:
    lon, lat, *attitude = np.array([(i.lon, i.lat, i.heading, i.pitch, i.roll) for i in images], float).T
    rotations = frame.rotations(lon, lat, np.nan_to_num(attitude).T)
    centers = np.array([(image.x, image.y, image.alt) for image in images], float)
    lenses: dict[tuple[str, tuple[float, ...], int, int], int] = {}
    sequences: dict[tuple[str, str], int] = {}
    rows = []
    for view, image in enumerate(images):
        if pose := poses.get(image.id):
            rotations[view], centers[view] = np.reshape(pose.rotation, (3, 3)), (pose.x, pose.y, pose.z)
        lens = (pose or image).camera_model, tuple((pose or image).camera_params), image.width, image.height
        sequence = "sfm" if pose else image.pose_source, image.sequence
        rows.append((lenses.setdefault(lens, len(lenses)), sequences.setdefault(sequence, len(sequences))))
    camera, sequence_numbers = np.array(rows).T
    jitter_m, drift_m, heading, tilt = np.array([_pose_sigmas(image, poses.get(image.id)) for image in images]).T
    return Views(
        cameras=[Camera.from_colmap(*lens) for lens in lenses],
        camera=camera,
        rotations=rotations,
        centers=centers,
        sequence=sequence_numbers,
        seconds=np.array([image.captured_at.timestamp() if image.captured_at else math.nan for image in images]),
        jitter_m=jitter_m,
        drift_m=drift_m,
        heading_rad=np.radians(heading),
        tilt_rad=np.radians(tilt),
        rigid=np.array([image.id in poses for image in images]),
        searched_for=[searched.get(image.id, ()) for image in images],
    )


def _pose_sigmas(image: Row, pose: Row | None) -> tuple[float, float, float, float]:
    """Jitter and drift in metres, and the errors of heading and tilt in degrees."""
    if pose:
        return 0.04, pose.horizontal_sigma_m / math.sqrt(2), 0.2, 0.2
    guessed_lens = 3.0 if image.camera_source == "guess" else 0.0
    if image.pose_source == "mapillary":  # Its own SfM: neighbours agree far better than the stated accuracy.
        return 0.1, image.accuracy_m, 0.6 + guessed_lens, 0.6 + guessed_lens
    heading = (image.accuracy_deg or SENSORS.compass_deg) + guessed_lens
    tilt = _UNMEASURED_TILT_DEG if image.pitch is None else min(heading, SENSORS.inclinometer_deg)
    return 0.6 * image.accuracy_m, 0.8 * image.accuracy_m, heading, tilt + guessed_lens


def _load_points(task: Task, view_of: dict[int, int]) -> Points:
    scene = load_reconstruction(task.stores.blobs, task.neighbours("align").values() if view_of else ())
    view = np.array([view_of.get(image, -1) for image in scene.image_ids.tolist()], int)[scene.seen_in]
    return Points(view[view >= 0], scene.pixels[view >= 0], scene.points[scene.seen_point[view >= 0]])

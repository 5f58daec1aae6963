"""Loads a tile's photos for structure from motion."""

import hashlib
import re
from functools import lru_cache

import numpy as np

from urbanloc.geo.frame import Frame
from urbanloc.jobs.stages.feature_io import unpack_features
from urbanloc.jobs.stages.rig_inputs import mark_rigs
from urbanloc.jobs.stages.stage import Task
from urbanloc.storage.database import Row
from urbanloc.vision.camera import Camera
from urbanloc.vision.priors import SENSORS
from urbanloc.vision.sfm.view_graph import Keypoints, View

CACHED_FEATURES = 256
_DRONES = re.compile(
    r"DJI (?!osmo|pocket|ac\d|pp-|ot-|oq\d)|Hasselblad L\d|Autel|Parrot|Skydio|senseFly|Yuneec", re.IGNORECASE
)


class Photos:
    """The photos in a tile and its halo that have features, in the order of their sequences."""

    def __init__(self, task: Task, halo: float, with_descriptors: bool = True) -> None:
        stored = {row.id: row for row in task.within("features.in_bounds", halo)}
        rows = [row for row in task.within("images.in_bounds", halo) if row.id in stored]
        mark_rigs(rows, views := [_view(row, task.region.frame) for row in rows])
        order = sorted(range(len(rows)), key=lambda index: views[index].sequence)
        rows, self.views = [rows[index] for index in order], [views[index] for index in order]
        self.feature_digests = np.array([stored[row.id].digest for row in rows], np.int64)
        blobs, keys = task.stores.blobs, [stored[row.id].blob for row in rows]
        self.features = lru_cache(CACHED_FEATURES)(lambda i: unpack_features(blobs.get(keys[i]), with_descriptors))

    def keypoints(self, index: int) -> Keypoints:
        return Keypoints.of(self.features(index), self.views[index].camera)

    def pair_key(self, first: int, second: int) -> int:
        """A hash of all that a pair's matches depend on."""
        views = (self.views[first], self.views[second])
        facts = [(view.image_id, view.camera, view.calibration) for view in views]
        return digest(facts, self.feature_digests[[first, second]].tolist())


def digest(*values: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(values).encode()).digest()[:8], signed=True)


def _view(row: Row, frame: Frame) -> View:
    camera = Camera.from_colmap(row.camera_model, row.camera_params, row.width, row.height)
    position = np.array([row.x, row.y, np.nan if row.alt is None else row.alt])
    view = View(row.id, camera, row.camera_source, row.device, row.sequence, position, row.accuracy_m)
    if row.heading is not None or row.pitch is not None:
        view.rotation = frame.rotations(row.lon, row.lat, [row.heading or 0, row.pitch or 0, row.roll or 0])[0]
    if row.heading is not None:
        view.heading_accuracy_deg = row.accuracy_deg or SENSORS.compass_deg
    if row.pitch is not None:
        view.tilt_accuracy_deg = SENSORS.inclinometer_deg
        if row.accuracy_deg and row.accuracy_deg <= SENSORS.exact_deg:
            view.tilt_accuracy_deg = row.accuracy_deg
    if row.captured_at:
        view.time_s = row.captured_at.timestamp()
    if row.lever_arm:
        forward, right, up = row.lever_arm
        view.lever_arm = right, -up, forward
    view.is_posed = row.pose_source == "mapillary" and None not in (row.alt, row.heading, row.pitch)
    if row.is_tracked and row.captured_at:
        view.track_time_s = row.captured_at.timestamp()
    view.is_airborne = bool(_DRONES.match(row.device))
    return view

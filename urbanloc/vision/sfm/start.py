"""The poses from which bundle adjustment starts."""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.scene import Scene
from urbanloc.vision.sfm import averaging
from urbanloc.vision.sfm.group import Group
from urbanloc.vision.sfm.two_view import Pair

MAX_ROTATION_ERROR = np.radians(5)


class Start(NamedTuple):
    scene: Scene
    """Every image of the group, in any frame and scale."""
    posed: Array
    pairs: list[Pair]
    """Those that agree with the poses."""


def first_poses(group: Group) -> Start | None:
    """None if no pair has parallax."""
    return _from_given_poses(group) or _from_pairs(group)


def _from_given_poses(group: Group) -> Start | None:
    """Start from someone else's poses, if most photos have one and the pairs bear them out."""
    posed = np.array([view.is_posed for view in group.views])
    if posed.mean() < 0.8:
        return None
    rotations = np.array([np.eye(3) if view.rotation is None else view.rotation for view in group.views])
    centers = np.nan_to_num([view.position for view in group.views])
    moved = [pair for pair in group.pairs if posed[pair.first] and posed[pair.second] and pair.direction.any()]
    pairs = _along(rotations, centers, _agreeing(rotations, moved), np.radians(5)) if moved else []
    return Start(_blank(group, rotations, centers), posed, pairs) if len(pairs) > 0.75 * len(moved) else None


def _from_pairs(group: Group) -> Start | None:
    count = len(group.views)
    rotations = averaging.average_rotations(count, group.pairs)
    pairs, centers = averaging.average_centers(
        rotations, _agreeing(rotations, group.pairs), group.views, group.keypoints
    )
    if not pairs:
        return None
    pairs = _along(rotations, centers, pairs, np.radians(20))
    labels = averaging.components(count, *averaging.ends_of(pairs))
    return Start(_blank(group, rotations, centers), labels == np.bincount(labels).argmax(), pairs)


def _along(rotations: Array, centers: Array, pairs: list[Pair], tolerance: float) -> list[Pair]:
    """The pairs whose direction is that between their cameras."""

    def agrees(pair: Pair) -> bool:
        baseline = rotations[pair.second] @ (centers[pair.second] - centers[pair.first])
        return bool(baseline @ pair.direction > np.cos(tolerance) * np.linalg.norm(baseline))

    return list(filter(agrees, pairs))


def _blank(group: Group, rotations: Array, centers: Array) -> Scene:
    ids = np.array([view.image_id for view in group.views])
    return Scene.without_points(ids, rotations, centers, [found.camera for found in group.keypoints])


def _agreeing(rotations: Array, pairs: list[Pair]) -> list[Pair]:
    errors = np.linalg.norm(averaging.rotation_errors(rotations, pairs), axis=1)
    return [pair for pair, error in zip(pairs, errors, strict=True) if error < MAX_ROTATION_ERROR]

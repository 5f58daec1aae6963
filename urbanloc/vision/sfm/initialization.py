"""The poses from which bundle adjustment starts."""

from typing import NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import averaging
from urbanloc.vision.sfm.view_graph import Pair, ViewGraph


class InitializationOptions(NamedTuple):
    max_rotation_error: float = np.radians(5)  # Radians, like all here. True pairs are within it.
    max_direction_error: float = np.radians(20)  # Short baselines give poor directions.
    max_given_direction_error: float = np.radians(5)  # Given poses must do better, to be preferred to averaging.


OPTIONS = InitializationOptions()


class Initialization(NamedTuple):
    model: Reconstruction  # Every image of the graph, in any frame and scale.
    posed: Array
    pairs: list[Pair]  # The inliers of the poses.


def initialize_poses(graph: ViewGraph) -> Initialization | None:
    """Returns given poses if the pairs confirm them, or else averaged ones, or None if no pair has parallax."""
    return _from_given_poses(graph) or _from_pairs(graph)


def _from_given_poses(graph: ViewGraph) -> Initialization | None:
    """Starts from someone else's poses, if most photos have one and the pairs bear them out."""
    posed = np.array([view.is_posed for view in graph.views])
    if posed.mean() < 0.8:
        return None
    rotations = np.array([np.eye(3) if view.rotation is None else view.rotation for view in graph.views])
    centers = np.nan_to_num([view.position for view in graph.views])
    moved = [pair for pair in graph.pairs if posed[pair.first] and posed[pair.second] and pair.direction.any()]
    pairs = rotation_inliers(rotations, moved) if moved else []
    pairs = _direction_inliers(rotations, centers, pairs, OPTIONS.max_given_direction_error)
    return _result(graph, rotations, centers, posed, pairs) if len(pairs) > 0.75 * len(moved) else None


def _from_pairs(graph: ViewGraph) -> Initialization | None:
    count = len(graph.views)
    rotations = averaging.average_rotations(count, graph.pairs)
    pairs = rotation_inliers(rotations, graph.pairs)
    pairs, centers = averaging.average_centers(rotations, pairs, graph.views, graph.keypoints)
    if not pairs:
        return None
    pairs = _direction_inliers(rotations, centers, pairs, OPTIONS.max_direction_error)
    labels = averaging.connected_components(count, *averaging.pair_indices(pairs))
    return _result(graph, rotations, centers, labels == np.bincount(labels).argmax(), pairs)


def _direction_inliers(rotations: Array, centers: Array, pairs: list[Pair], tolerance: float) -> list[Pair]:
    baselines = ((pair, rotations[pair.second] @ (centers[pair.second] - centers[pair.first])) for pair in pairs)
    return [pair for pair, line in baselines if line @ pair.direction > np.cos(tolerance) * np.linalg.norm(line)]


def _result(graph: ViewGraph, rotations: Array, centers: Array, posed: Array, pairs: list[Pair]) -> Initialization:
    ids, cameras = np.array([view.image_id for view in graph.views]), [found.camera for found in graph.keypoints]
    return Initialization(Reconstruction.without_points(ids, rotations, centers, cameras), posed, pairs)


def rotation_inliers(rotations: Array, pairs: list[Pair]) -> list[Pair]:
    errors = np.linalg.norm(averaging.rotation_errors(rotations, pairs), axis=1)
    return [pair for pair, error in zip(pairs, errors, strict=True) if error < OPTIONS.max_rotation_error]

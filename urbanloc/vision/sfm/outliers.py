"""Finds photos that were posed far from their GPS fixes, because either the fixes or their pairs are outliers.

A facade seen from two sides matches well under a pose that is tens of degrees out. Where that is the strongest link
between two drives, no other pair contradicts it, and adjustment takes the fixes of the lesser drive for outliers.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm.averaging import rotation_errors
from urbanloc.vision.sfm.priors import MIN_OUTLIER_M, OUTLIER_SIGMAS
from urbanloc.vision.sfm.view_graph import ViewGraph

CHAIN_STEPS = 3  # Photos within so many frames of each other are seldom matched falsely.
MAX_TURN = np.radians(8)  # In radians, between a pair and two drives that were each placed by their own fixes.


def gps_thresholds(graph: ViewGraph, model: Reconstruction) -> Array:
    """Returns the metres that each view may lie from its fix, from the median residual and the stated accuracy."""
    accuracies = np.array([view.accuracy_m for view in graph.views]).clip(MIN_OUTLIER_M)
    return np.asarray(np.clip(4 * np.nanmedian(gps_residuals(graph, [model])), accuracies, 4 * accuracies))


def gps_residuals(graph: ViewGraph, models: Sequence[Reconstruction]) -> Array:
    """Returns each view's horizontal distance from its fix in metres, or NaN if it is in no model."""
    rotations, centers = _posed(graph, models)
    antennas = centers + np.einsum("nji,nj->ni", rotations, [view.lever_arm for view in graph.views])
    return np.asarray(np.linalg.norm(antennas[:, :2] - _fixes(graph), axis=1))


def sequential_pairs(graph: ViewGraph) -> ViewGraph:
    """Keeps only the pairs of photos that were taken one soon after the other."""
    views = graph.views
    near = (pair for pair in graph.pairs if pair.second - pair.first <= CHAIN_STEPS)
    return replace(graph, pairs=[pair for pair in near if views[pair.first].sequence == views[pair.second].sequence])


def consistent_pairs(graph: ViewGraph, models: Sequence[Reconstruction]) -> ViewGraph:
    """Drops the pairs whose relative rotation contradicts the models' poses."""
    rotations, centers = _posed(graph, models)
    is_outlier = np.linalg.norm(rotation_errors(rotations, graph.pairs), axis=1) > MAX_TURN
    known = np.isfinite(centers[:, 0])
    pairs = zip(graph.pairs, is_outlier, strict=True)
    return replace(graph, pairs=[p for p, off in pairs if not (off and known[p.first] and known[p.second])])


def unsupported_outliers(graph: ViewGraph, model: Reconstruction, min_shared: int) -> list[int]:
    """Returns the ids of GPS outliers that were not posed beside a neighbour in their sequence."""
    views, places, fixes = graph.views, _posed(graph, [model])[1][:, :2], _fixes(graph)
    limit = OUTLIER_SIGMAS * np.array([view.accuracy_m for view in views]).clip(MIN_OUTLIER_M)

    def points(view: int) -> Array:
        return np.asarray(model.seen_point[model.image_ids[model.seen_in] == views[view].image_id])

    def supports(other: int, view: int) -> bool:
        return bool(
            0 <= other < len(views)
            and views[other].sequence == views[view].sequence
            and math.dist(places[other], places[view]) < math.dist(fixes[other], fixes[view]) + limit[view]
            and len(np.intersect1d(points(other), points(view))) >= min_shared
        )

    outliers = np.flatnonzero(gps_residuals(graph, [model]) > limit).tolist()
    return [views[view].image_id for view in outliers if not supports(view - 1, view) and not supports(view + 1, view)]


def _fixes(graph: ViewGraph) -> Array:
    return np.array([view.position[:2] for view in graph.views])


def _posed(graph: ViewGraph, models: Sequence[Reconstruction]) -> tuple[Array, Array]:
    number = {view.image_id: index for index, view in enumerate(graph.views)}
    rotations, centers = np.tile(np.eye(3), (len(number), 1, 1)), np.full((len(number), 3), np.nan)
    for model in models:
        held = [number[image_id] for image_id in model.image_ids.tolist()]
        rotations[held], centers[held] = model.rotations, model.centers
    return rotations, centers

"""Chooses which photos to match: a bounded number for each, from sequence order, GPS, heading and retrieval."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL
from urbanloc.vision.features import Features
from urbanloc.vision.matching import match
from urbanloc.vision.sfm.two_view import is_still
from urbanloc.vision.sfm.view import View

PREVIEW_KEYPOINTS = 256
STEPS_AHEAD = (1, 2, 3, 5)
SAME_PASS_STEPS = 12
CANDIDATES = 24
RETRIEVED = 3
MIN_PREVIEW_MATCHES = 6
MAX_TURN_DEG = 110


def preview(features: Features) -> Features:
    """The few keypoints by which photos are retrieved."""
    first = slice(PREVIEW_KEYPOINTS)
    positions, descriptors = features.positions[first].copy(), features.descriptors[first].copy()
    return Features(features.size, positions, descriptors, np.zeros((0, 3)), np.zeros((0, 2, 2)))


def choose_pairs(
    views: Sequence[View], previews: Callable[[int], Features], leads: Array, reach_m: float
) -> list[tuple[int, int]]:
    """The pairs (i, j) with i < j whose i is marked in `leads`. Views are in the order of their sequences.

    The choice depends on no view more than twice `reach_m` from i.
    """
    places = np.array([view.position[:2] for view in views])
    anchors = _anchors(views, previews, places, reach_m)
    pairs = _along_sequences(views, anchors, places, 2 * reach_m)
    moving = np.unique(anchors)
    tree, leaders = KDTree(places[moving]), KDTree(places[leads])
    for step, i in enumerate(moving):
        if leaders.query(places[i])[0] > reach_m:
            continue
        distances, steps = tree.query(places[i], k=range(1, 4 * CANDIDATES), distance_upper_bound=reach_m)
        candidates = [
            int(moving[other])
            for other in steps[np.isfinite(distances)]
            if (abs(other - step) > SAME_PASS_STEPS or views[moving[other]].sequence != views[i].sequence)
            and _may_overlap(views[i], views[moving[other]])
        ][:CANDIDATES]
        scores = [len(found) for found in match(previews(i).descriptors, [previews(j).descriptors for j in candidates])]
        ranked = sorted(zip(scores, candidates, strict=True), key=lambda scored: -scored[0])[:RETRIEVED]
        # Previews miss wide baselines, so the best candidate is always tried.
        chosen = [j for rank, (score, j) in enumerate(ranked) if rank == 0 or score >= MIN_PREVIEW_MATCHES]
        pairs |= {(min(int(i), j), max(int(i), j)) for j in chosen}
    return sorted(pair for pair in pairs if leads[pair[0]])


def _anchors(views: Sequence[View], previews: Callable[[int], Features], places: Array, reach_m: float) -> Array:
    """For each view, the first of the run in which the camera stood still."""
    anchors = np.arange(len(views))
    for i in range(1, len(views)):
        last = anchors[i - 1]
        if views[i].sequence == views[last].sequence and np.linalg.norm(places[i] - places[last]) < reach_m:
            earlier, later = previews(last), previews(i)
            (found,) = match(earlier.descriptors, [later.descriptors])
            shifts = (earlier.positions[found[:, 0]] - later.positions[found[:, 1]]) * later.size
            if len(found) >= 0.25 * len(later.positions) and is_still(shifts):
                anchors[i] = last
    return anchors


def _along_sequences(views: Sequence[View], anchors: Array, places: Array, reach_m: float) -> set[tuple[int, int]]:
    """Steps count the views that moved, so that a stop does not break the chain."""
    moving, steps = np.unique(anchors, return_inverse=True)
    pairs = set()
    for i, step in enumerate(steps):
        for offset in STEPS_AHEAD if anchors[i] == i else (-1, 0, 1):
            if 0 <= step + offset < len(moving):
                j = int(moving[step + offset])
                if views[j].sequence == views[i].sequence and np.linalg.norm(places[i] - places[j]) < reach_m:
                    pairs.add((min(i, j), max(i, j)))
    return pairs


def _may_overlap(first: View, second: View) -> bool:
    if (
        first.rotation is None
        or second.rotation is None
        or SPHERICAL in (first.camera.projection, second.camera.projection)
    ):
        return True
    turn = np.degrees(np.arccos(np.clip(first.rotation[2] @ second.rotation[2], -1, 1)))
    return bool(turn < MAX_TURN_DEG + first.heading_accuracy_deg + second.heading_accuracy_deg)

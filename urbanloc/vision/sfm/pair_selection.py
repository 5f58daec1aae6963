"""Chooses which photos to match: a bounded number for each, from sequence order, GPS, heading and retrieval."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL
from urbanloc.vision.features import Features
from urbanloc.vision.matching import match
from urbanloc.vision.sfm.two_view import is_stationary
from urbanloc.vision.sfm.view_graph import View


class PairSelectionOptions(NamedTuple):
    keypoints: int = 256  # The largest ones serve for retrieval, at a small part of a full match's cost.
    steps: tuple[int, ...] = (1, 2, 3, 5)  # In frames. The longer ones bridge a blurred or hidden view.
    same_pass_steps: int = 12  # Frames nearer than this in a sequence close no loop.
    candidates: int = 24  # The nearest photos of other passes that are ranked, to bound the cost.
    retrieved: int = 3  # The best of those are matched in full.
    min_matches: int = 6  # Unrelated photos have a few by chance.
    max_turn_deg: float = 110  # Views farther apart than a wide lens's field cannot overlap.


OPTIONS = PairSelectionOptions()


def retrieval_features(features: Features) -> Features:
    """Returns the few largest keypoints, by which photos are retrieved."""
    first = slice(OPTIONS.keypoints)
    positions, descriptors = features.positions[first].copy(), features.descriptors[first].copy()
    return Features(features.size, positions, descriptors, np.zeros((0, 3)), np.zeros((0, 2, 2)))


def select_pairs(
    views: Sequence[View], previews: Callable[[int], Features], leads: Array, radius_m: float
) -> list[tuple[int, int]]:
    """Returns the sequential and retrieved pairs (i, j), with i < j, whose i is marked in `leads`. Views must be in the
    order of their sequences. The choice depends on no view more than twice `radius_m` from i.
    """
    positions = np.array([view.position[:2] for view in views])
    to_leads = KDTree(positions[leads]).query(positions)[0]
    keyframes = _keyframes(views, previews, positions, radius_m, to_leads <= 2 * radius_m)
    pairs = _sequential_pairs(views, keyframes, positions, 2 * radius_m)
    moving = np.unique(keyframes)
    tree = KDTree(positions[moving])
    for step, i in enumerate(moving.tolist()):
        if to_leads[i] > radius_m:
            continue
        distances, steps = tree.query(positions[i], k=range(1, 4 * OPTIONS.candidates), distance_upper_bound=radius_m)
        candidates = [
            int(moving[other])
            for other in steps[np.isfinite(distances)]
            if (abs(other - step) > OPTIONS.same_pass_steps or views[moving[other]].sequence != views[i].sequence)
            and _may_overlap(views[i], views[moving[other]])
        ][: OPTIONS.candidates]
        scores = map(len, match(previews(i).descriptors, [previews(j).descriptors for j in candidates]))
        ranked = sorted(zip(scores, candidates, strict=True), key=lambda scored: -scored[0])[: OPTIONS.retrieved]
        # Previews miss wide baselines, so the best candidate is always tried.
        chosen = [j for rank, (score, j) in enumerate(ranked) if rank == 0 or score >= OPTIONS.min_matches]
        pairs |= {(min(i, j), max(i, j)) for j in chosen}
    return sorted(pair for pair in pairs if leads[pair[0]])


def _keyframes(
    views: Sequence[View], previews: Callable[[int], Features], positions: Array, radius_m: float, is_needed: Array
) -> Array:
    """Returns, for each view that is needed, the first of the run in which the camera stood still."""
    keyframes = np.arange(len(views))
    for i in (1 + np.flatnonzero(is_needed[1:])).tolist():
        last = int(keyframes[i - 1])
        if views[i].sequence == views[last].sequence and np.linalg.norm(positions[i] - positions[last]) < radius_m:
            earlier, later = previews(last), previews(i)
            (found,) = match(earlier.descriptors, [later.descriptors])
            shifts = (earlier.positions[found[:, 0]] - later.positions[found[:, 1]]) * later.size
            if len(found) >= 0.25 * len(later.positions) and is_stationary(shifts):
                keyframes[i] = last
    return keyframes


def _sequential_pairs(
    views: Sequence[View], keyframes: Array, positions: Array, radius_m: float
) -> set[tuple[int, int]]:
    """Steps count the views that moved, so that a stop does not break the chain."""
    moving, steps = np.unique(keyframes, return_inverse=True)
    pairs = set()
    for i, step in enumerate(steps):
        for offset in OPTIONS.steps if keyframes[i] == i else (-1, 0, 1):
            if 0 <= step + offset < len(moving):
                j = int(moving[step + offset])
                if views[j].sequence == views[i].sequence and np.linalg.norm(positions[i] - positions[j]) < radius_m:
                    pairs.add((min(i, j), max(i, j)))
    return pairs


def _may_overlap(first: View, second: View) -> bool:
    projections = first.camera.projection, second.camera.projection
    if first.rotation is None or second.rotation is None or SPHERICAL in projections:
        return True
    turn = np.degrees(np.arccos(np.clip(first.rotation[2] @ second.rotation[2], -1, 1)))
    return bool(turn < OPTIONS.max_turn_deg + first.heading_accuracy_deg + second.heading_accuracy_deg)

"""Estimates the offset between a register and a map that the entries of a street share, by consensus."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array


@dataclass(frozen=True)
class ShiftOptions:
    street_m: float = 100.0  # GPS errors, and those of a survey, change little over this distance.
    neighbours: int = 16  # The nearest objects that vote. More would reach into other streets.
    candidates: int = 4  # The nearest entries of its class that an object proposes.
    min_search_m: float = 10.0  # A register may be off by this much where the map is precise.
    max_search_m: float = 25.0  # Beyond this, evenly spaced lamps fit the next one as well as their own.
    inlier_m: float = 1.5  # The scatter of a register's positions and of triangulation, together.
    site_m: float = 1.0  # Objects this near stand on one post, and share one vote.
    min_votes: float = 4.0  # Three places agree by chance too often.
    min_share: float = 0.4  # Of the votes. The others may be false or unregistered, with some entry nearby.
    min_ratio: float = 1.5  # The ambiguity test: the votes of the best offset over those of any distinct one.
    chunk: int = 512  # Entries at a time, which keeps the arrays in the processor's cache.


SHIFT = ShiftOptions()


@dataclass(frozen=True)
class Shifts:
    """A row for each entry, which is NaN where the objects around it agree on no offset."""

    offsets: Array  # (N, 2) metres, from the register to the map.
    scatter_m: Array  # The RMSE of the inliers about it.
    shared_sigma_m: Array  # The greatest sigma among the inliers' objects, which the offset has accounted for.

    def relative_sigma(self, entry: Array, sigma: Array) -> Array:
        """Return what is left of objects' sigmas once the offsets at these entries are removed."""
        left = np.sqrt((sigma**2 - self.shared_sigma_m[entry] ** 2).clip(0) + self.scatter_m[entry] ** 2)
        return np.asarray(np.where(np.isnan(left), sigma, left))


def estimate_shifts(
    at: Array, entries: Array, entry_classes: Array, objects: Array, object_classes: Array, sigma: Array
) -> Shifts:
    """Return the offset at each place `at` (N, 2). `entries` and `objects` are positions, and `sigma` is the objects'.

    Every pair of an object and a nearby entry of its class is a hypothesis, scored by the objects that it explains.
    Objects vote, and not entries, since most objects are real while many entries go undetected.
    """
    found = _find_candidates(objects, object_classes, sigma, entries, entry_classes)
    votes = (found >= 0).any(axis=1)
    objects, sigma, found = objects[votes], sigma[votes], found[votes]
    # Offsets are complex numbers, east + i north. A last row stands for a neighbour that does not exist.
    offsets = np.where(found >= 0, (objects[:, None] - entries[found]) @ (1, 1j), np.nan)
    offsets = np.pad(offsets.astype(np.complex64), ((0, 1), (0, 0)), constant_values=np.nan)
    tree = KDTree(objects)
    weights = np.append(1 / tree.query_ball_point(objects, SHIFT.site_m, return_length=True), 0).astype(np.float32)
    sigmas = np.append(sigma, 0)
    voters = tree.query(at, SHIFT.neighbours, distance_upper_bound=SHIFT.street_m)[1]
    parts = np.array_split(voters, 1 + len(at) // SHIFT.chunk)
    shift, scatter, shared = np.hstack([_find_consensus(offsets[part], weights[part], sigmas[part]) for part in parts])
    return Shifts(np.column_stack([shift.real, shift.imag]), scatter.real, shared.real)


def _find_candidates(objects: Array, classes: Array, sigma: Array, entries: Array, entry_classes: Array) -> Array:
    """Return (objects, candidates) indices of entries, or -1."""
    found = np.full((len(objects), SHIFT.candidates), -1)
    reach = (2 * sigma).clip(SHIFT.min_search_m, SHIFT.max_search_m)
    for name in {*classes} & {*entry_classes}:
        (among,), mine = np.nonzero(entry_classes == name), classes == name
        distance, nearest = KDTree(entries[among]).query(objects[mine], SHIFT.candidates)
        found[mine] = np.where(distance <= reach[mine, None], np.append(among, -1)[nearest], -1)
    return found


def _find_consensus(offsets: Array, weights: Array, sigmas: Array) -> Array:
    """Take each place's (N, voters, candidates) offsets, and return rows of its shift, scatter and shared sigma."""
    count, total = len(offsets), weights.sum(axis=1)

    def count_votes(rows: Array, hypotheses: Array) -> Array:
        by_candidate = offsets[rows].transpose(2, 0, 1)[:, :, None]
        is_inlier = (np.abs(by_candidate - hypotheses[:, :, None]) <= SHIFT.inlier_m).any(axis=0)
        return np.asarray((is_inlier * weights[rows, None]).sum(axis=2))

    # Most streets need no search, since no offset can beat that of zero by the ratio.
    shift = np.zeros(count, np.complex64)
    votes = count_votes(np.arange(count), shift[:, None])[:, 0]
    is_distinct = np.ones(count, bool)
    (rows,) = np.nonzero((SHIFT.min_ratio * votes < total) & (total >= SHIFT.min_votes))
    if len(rows):
        hypotheses = offsets[rows].reshape(len(rows), -1)
        scores = count_votes(rows, hypotheses)
        shift[rows], votes[rows] = hypotheses[np.arange(len(rows)), scores.argmax(axis=1)], scores.max(axis=1)
        rival = (scores * (np.abs(hypotheses - shift[rows, None]) > 2 * SHIFT.inlier_m)).max(axis=1)
        is_distinct[rows] = votes[rows] >= SHIFT.min_ratio * rival

    for _ in range(3):  # Mean shift, since the hypothesis has the error of its one pair.
        nearest = np.nan_to_num(np.abs(offsets - shift[:, None, None]), nan=np.inf).argmin(axis=2)[..., None]
        residuals = np.take_along_axis(offsets, nearest, axis=2)[..., 0] - shift[:, None]
        inliers = weights * (np.abs(residuals) <= SHIFT.inlier_m)
        residuals, share = np.nan_to_num(residuals), inliers / inliers.sum(axis=1, keepdims=True).clip(1e-9)
        shift = shift + (share * residuals).sum(axis=1)
    scatter = np.sqrt((share * np.abs(residuals) ** 2).sum(axis=1))
    shared = np.where(inliers > 0, sigmas, 0).max(axis=1)
    agree = is_distinct & (votes + 1e-3 >= np.maximum(SHIFT.min_votes, SHIFT.min_share * total))
    return np.where(agree, [shift, scatter, shared], complex(np.nan, np.nan))

"""Reductions over rows that carry a group number."""

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array


def sums(group: Array, values: Array, count: int) -> Array:
    columns = values.reshape(len(values), int(np.prod(values.shape[1:]))).T
    totals = np.stack([np.bincount(group, column, count) for column in columns], axis=1)
    return totals.reshape(count, *values.shape[1:]).astype(float)


def means(group: Array, values: Array, weights: Array, count: int) -> Array:
    """NaN for a group with no weight."""
    weights = weights.reshape(-1, *[1] * (values.ndim - 1))
    with np.errstate(invalid="ignore"):
        return np.asarray(sums(group, values * weights, count) / sums(group, weights, count))


def quantiles(group: Array, values: Array, fraction: float, count: int) -> Array:
    """NaNs are left out, and a group with no value gets NaN."""
    known = ~np.isnan(values)
    group, values = group[known], values[known]
    sizes = np.bincount(group, minlength=count)
    ordered = np.append(values[np.lexsort((values, group))], np.nan)
    place = np.cumsum(sizes) - sizes + fraction * (sizes - 1)
    low, high = (np.where(sizes > 0, rounded(place), -1).astype(int) for rounded in (np.floor, np.ceil))
    return np.asarray(ordered[low] + (ordered[high] - ordered[low]) * (place - low))


def best(group: Array, scores: Array) -> Array:
    """Whether each row has its group's highest score. The first wins a tie."""
    order = np.lexsort((-scores, group))
    is_best = np.zeros(len(group), bool)
    is_best[order[np.diff(group[order], prepend=-1) != 0]] = True
    return is_best


def modes(group: Array, values: Array, count: int) -> Array:
    """Each group's commonest whole number."""
    span = int(values.max(initial=0)) + 1
    keys, votes = np.unique(group * span + values, return_counts=True)
    winners = keys[best(keys // span, votes)]
    result = np.zeros(count, np.int64)
    result[winners // span] = winners % span
    return result


def join(left: Array, right: Array) -> tuple[Array, Array]:
    """Every pair of rows whose keys are equal."""
    order = np.argsort(right, kind="stable")
    start, stop = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    sizes = stop - start
    rows = np.repeat(np.arange(len(left)), sizes)
    return rows, order[np.arange(len(rows)) + (stop - np.cumsum(sizes))[rows]]


def renumbered(group: Array) -> Array:
    """The same groups, numbered from 0 with no gaps. Rows in no group stay at -1."""
    return np.asarray(np.unique(np.append(group, -1), return_inverse=True)[1][:-1] - 1)


def near(points: Array, among: Array, radius: float, most: int) -> tuple[Array, Array]:
    """Pairs of a point and one of its `most` nearest among the others."""
    found = KDTree(among).query(points, range(1, most + 1), distance_upper_bound=radius)[1]
    rows, ranks = np.nonzero(found < len(among))
    return rows, found[rows, ranks]


def within(points: Array, among: Array, radius: float) -> tuple[Array, Array]:
    """Every pair of a point and another within `radius`."""
    pairs = KDTree(points).sparse_distance_matrix(KDTree(among), radius, output_type="ndarray")
    return pairs["i"], pairs["j"]

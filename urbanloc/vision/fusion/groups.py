"""Group-by reductions and neighbour searches. `group` (N,) numbers the rows from 0 to `count` - 1."""

import math

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array, compiled


def sums(group: Array, values: Array, count: int) -> Array:
    rows = np.ascontiguousarray(values, float).reshape(len(values), math.prod(values.shape[1:]))
    totals = np.zeros((count, rows.shape[1]))
    _add_rows(np.ascontiguousarray(group, np.int64), rows, totals)
    return totals.reshape(count, *values.shape[1:])


@compiled
def _add_rows(group: Array, rows: Array, totals: Array) -> None:
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            totals[group[row], column] += rows[row, column]


def means(group: Array, values: Array, weights: Array, count: int) -> Array:
    """Return each group's weighted mean, or NaN if it has no weight."""
    weights = weights.reshape(-1, *[1] * (values.ndim - 1))
    with np.errstate(invalid="ignore"):
        return np.asarray(sums(group, values * weights, count) / sums(group, weights, count))


def quantiles(group: Array, values: Array, fraction: float, count: int) -> Array:
    """Return a quantile of each group's values other than NaN, or NaN if it has none."""
    known = ~np.isnan(values)
    group, values = group[known], values[known]
    sizes = np.bincount(group, minlength=count)
    ordered = np.append(values[np.lexsort((values, group))], np.nan)
    place = np.cumsum(sizes) - sizes + fraction * (sizes - 1)
    low, high = (np.where(sizes > 0, rounded(place), -1).astype(int) for rounded in (np.floor, np.ceil))
    return np.asarray(ordered[low] + (ordered[high] - ordered[low]) * (place - low))


def is_max(group: Array, scores: Array) -> Array:
    """Mask the row with the highest score in each group. The first wins a tie."""
    order = np.lexsort((-scores, group))
    is_best = np.zeros(len(group), bool)
    is_best[order[np.diff(group[order], prepend=-1) != 0]] = True
    return is_best


def ranks(group: Array, scores: Array) -> Array:
    """Return each row's place in its group, from 0 for the highest score."""
    order = np.lexsort((-scores, group))
    places = np.empty(len(group), int)
    places[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return places


def match_greedily(left: Array, right: Array, scores: Array) -> Array:
    """Mask a one-to-one matching among the pairs (`left`, `right`), in which higher scores choose first."""
    chosen, rows = np.zeros(len(left), bool), np.arange(len(left))
    while len(rows):
        chosen[rows] = is_max(left[rows], scores[rows]) & is_max(right[rows], scores[rows])
        rows = np.flatnonzero(~np.isin(left, left[chosen]) & ~np.isin(right, right[chosen]))
    return chosen


def modes(group: Array, values: Array, count: int) -> Array:
    """Return each group's commonest integer."""
    span = int(values.max(initial=0)) + 1
    keys, votes = np.unique(group * span + values, return_counts=True)
    winners = keys[is_max(keys // span, votes)]
    result = np.zeros(count, np.int64)
    result[winners // span] = winners % span
    return result


def join(left: Array, right: Array) -> tuple[Array, Array]:
    """Return the index pairs of all rows whose keys are equal: an inner join."""
    order = np.argsort(right, kind="stable")
    start, stop = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    sizes = stop - start
    rows = np.repeat(np.arange(len(left)), sizes)
    return rows, order[np.arange(len(rows)) + (stop - np.cumsum(sizes))[rows]]


def renumber(group: Array) -> Array:
    """Number the groups from 0 with no gaps. Rows in no group stay at -1."""
    return np.asarray(np.unique(np.append(group, -1), return_inverse=True)[1][:-1] - 1)


def knn_pairs(points: Array, among: Array, radius: float, k: int) -> tuple[Array, Array]:
    """Return index pairs of each point and its `k` nearest neighbours in `among`, within `radius`."""
    found = KDTree(among).query(points, range(1, k + 1), distance_upper_bound=radius)[1]
    rows, ranks = np.nonzero(found < len(among))
    return rows, found[rows, ranks]


def radius_pairs(points: Array, among: Array, radius: float) -> tuple[Array, Array]:
    """Return the index pairs of all points and neighbours in `among` within `radius`."""
    pairs = KDTree(points).sparse_distance_matrix(KDTree(among), radius, output_type="ndarray")
    return pairs["i"], pairs["j"]

"""Pairs the entries of a register one to one with the objects of a map."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array

OTHER_LABEL_M = 0.5  # The cost of a different label, which tells apart the signs on one pole.
PAIRS_AT_ONCE = 1000  # The solver's time is quadratic, so it is given a few connected components at a time.


class Assets(NamedTuple):
    places: Array
    classes: Array
    labels: Array


def pair(entries: Assets, objects: Assets, within: Array, displaced: Array, sigma: Array) -> dict[str, Array]:
    """Returns (entry, object) rows by status, each a minimum-cost bipartite matching of what earlier ones left."""
    near = KDTree(entries.places).sparse_distance_matrix(KDTree(objects.places), displaced.max(), output_type="ndarray")
    near = near[near["v"] <= displaced[near["i"]]]
    entry, found, distance = near["i"], near["j"], near["v"]
    same_class = entries.classes[entry] == objects.classes[found]
    is_close = distance <= np.maximum(within[entry], 2 * sigma[found])
    costs = distance + OTHER_LABEL_M * (entries.labels[entry] != objects.labels[found])
    is_free, pairs = np.ones(len(near), bool), {}
    for status, fits in {"matched": same_class & is_close, "displaced": same_class, "other_class": is_close}.items():
        chosen = pairs[status] = _assign(entry[is_free & fits], found[is_free & fits], costs[is_free & fits])
        is_free &= ~np.isin(entry, chosen[:, 0]) & ~np.isin(found, chosen[:, 1])
    return pairs


def _assign(first: Array, second: Array, costs: Array) -> Array:
    """The cheapest of the largest sets of these pairs in which nothing occurs twice."""
    if not len(costs):
        return np.empty((0, 2), int)
    offset = first.max() + 1
    links = sparse.coo_array((np.ones(len(first)), (first, offset + second)), shape=(offset + second.max() + 1,) * 2)
    cluster = connected_components(links, directed=False)[1][first]
    order = np.argsort(cluster, kind="stable")
    cuts = np.unique(np.searchsorted(cluster[order], cluster[order][::PAIRS_AT_ONCE]))[1:]
    return np.vstack([_solve(first[part], second[part], costs[part]) for part in np.split(order, cuts)])


def _solve(first: Array, second: Array, costs: Array) -> Array:
    (firsts, rows), (seconds, columns) = (np.unique(side, return_inverse=True) for side in (first, second))
    # Whole millimetres, since rounding errors can keep the solver from ending. It takes 0 for no edge.
    weights = np.round(1000 * costs) + 1
    unmatched = sparse.eye_array(len(firsts)) * (100 * weights.max())
    graph = sparse.hstack([sparse.coo_array((weights, (rows, columns))), unmatched], format="csr")
    rows, columns = min_weight_full_bipartite_matching(graph)
    is_paired = columns < len(seconds)
    return np.column_stack([firsts[rows[is_paired]], seconds[columns[is_paired]]])

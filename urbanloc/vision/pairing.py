"""Pairs the entries of a register one to one with the objects of a map."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.register_shift import Shifts

OTHER_LABEL_M = 0.5  # The cost of a different label, which tells apart the signs on one pole.
PAIRS_AT_ONCE = 1000  # The solver's time is quadratic, so it is given a few connected components at a time.
PLATES, POSTS = ("traffic_sign", "traffic_light"), ("pole", "street_light")
CONFUSABLE = (("manhole", "catch_basin"), PLATES)  # Detectors mix these up more often than registers do.


class Assets(NamedTuple):
    places: Array
    classes: Array
    labels: Array


class Pairs(NamedTuple):
    entry: Array
    found: Array  # The index of each entry's object.
    status: Array


def pair(
    entries: Assets, objects: Assets, within: Array, displaced: Array, sigma: Array, shifts: Shifts | None = None
) -> Pairs:
    """Pair near objects of an entry's class, then farther ones, then near ones of another class.

    Each step is a minimum-cost bipartite matching of what earlier ones left. `within` and `displaced` are each entry's
    tolerances in metres. An object's `sigma` widens neither: it decides whether a pair is `uncertain`.
    """
    places = entries.places + (np.nan_to_num(shifts.offsets) if shifts else 0)
    near = KDTree(places).sparse_distance_matrix(KDTree(objects.places), displaced.max(), output_type="ndarray")
    near = np.sort(near[near["v"] <= displaced[near["i"]]], order=["i", "j"])
    entry, found, distance = near["i"], near["j"], near["v"]
    sigma = shifts.relative_sigma(entry, sigma[found]) if shifts else sigma[found]
    ours, theirs = entries.classes[entry], objects.classes[found]
    is_close, is_precise = distance <= within[entry], sigma <= within[entry]
    # A post that carries a sign is not that sign under another name.
    is_carrier = np.isin(ours, PLATES) & np.isin(theirs, POSTS) | np.isin(ours, POSTS) & np.isin(theirs, PLATES)
    costs = distance + OTHER_LABEL_M * (entries.labels[entry] != objects.labels[found])
    is_free, chosen = np.ones(len(near), bool), np.zeros(len(near), bool)
    for fits in (ours == theirs) & is_close, ours == theirs, is_close & is_precise & ~is_carrier:
        taken = _assign(entry[is_free & fits], found[is_free & fits], costs[is_free & fits])
        chosen |= np.isin(entry * len(objects.places) + found, taken @ (len(objects.places), 1))
        is_free &= ~np.isin(entry, taken[:, 0]) & ~np.isin(found, taken[:, 1])
    is_confusable = np.any([np.isin(ours, alike) & np.isin(theirs, alike) for alike in CONFUSABLE], axis=0)
    is_same = ours == theirs
    status = np.select(
        [~is_same & ~is_confusable, is_same & is_close & is_precise, ~is_close & (distance > 2 * sigma)],
        ["other_class", "matched", "displaced"],
        "uncertain",
    )
    return Pairs(entry[chosen], found[chosen], status[chosen])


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

"""Groups poles, signs, traffic lights and lamps by the post that carries them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array


@dataclass(frozen=True)
class SupportOptions:
    post_m: float = 0.8  # Plates on one post are this near, horizontally: half a plate, and the error of triangulation.
    arm_m: float = 2.5  # A lamp's head overhangs its pole by up to this much.
    bare_arm_m: float = 1.5  # The same where only signs show the post, which is weaker evidence.
    arm_rise_m: float = 1.5  # An arm lifts the head by up to this much above the top of its pole.


SUPPORTS = SupportOptions()


def group_by_post(places: Array, classes: Array, tops: Array) -> Array:
    """Return, for each object, the index of the one that marks the foot of its post.

    `places` (N, 2) are in metres, and `tops` are heights above the ground, or NaN. A pole marks its own foot, and never
    joins another. Signs and traffic lights join the nearest pole, or else each other. Lamps then join either.
    """
    foot = np.full(len(places), -1)
    is_pole, is_lamp = classes == "pole", classes == "street_light"
    poles, plates, lamps = map(np.flatnonzero, (is_pole, ~is_pole & ~is_lamp, is_lamp))
    foot[poles] = poles

    def attach(loose: Array, hosts: Array, reach_m: float, max_rise_m: float = np.inf) -> Array:
        near = KDTree(places[loose]).sparse_distance_matrix(KDTree(places[hosts]), reach_m, output_type="ndarray")
        near = np.sort(near, order=["v", "j"])
        near = near[~(tops[loose[near["i"]]] - tops[hosts[near["j"]]] > max_rise_m)]
        joined, nearest = np.unique(near["i"], return_index=True)
        foot[loose[joined]] = hosts[near["j"][nearest]]
        return np.delete(loose, joined)

    plates = attach(plates, poles, SUPPORTS.post_m)
    foot[plates] = plates[_cluster_medoids(places[plates])]
    lamps = attach(lamps, poles, SUPPORTS.post_m)
    lamps = attach(lamps, poles, SUPPORTS.arm_m, SUPPORTS.arm_rise_m)
    lamps = attach(lamps, np.unique(foot[plates]), SUPPORTS.bare_arm_m)
    foot[lamps] = lamps[_cluster_medoids(places[lamps])]
    return foot


def _cluster_medoids(places: Array) -> Array:
    """Cluster by single linkage, and return for each point the member of its cluster that is nearest to the mean."""
    if not len(places):
        return np.zeros(0, int)
    first, second = KDTree(places).query_pairs(SUPPORTS.post_m, output_type="ndarray").T
    links = sparse.coo_array((np.ones(len(first)), (first, second)), shape=(len(places),) * 2)
    cluster = connected_components(links, directed=False)[1]
    means = np.column_stack([np.bincount(cluster, axis) / np.bincount(cluster) for axis in places.T])
    # Rounded, so that the first of two members wins whatever the rounding errors are.
    order = np.lexsort((np.linalg.norm(places - means[cluster], axis=1).round(4), cluster))
    return np.asarray(order[np.unique(cluster[order], return_index=True)[1]][cluster])

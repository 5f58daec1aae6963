"""The method of "Multi-view 3D objects localization from street-level scenes", written from its description."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from urbanloc.vision.fusion import Detections, FusionResult, Points, Views, groups
from urbanloc.vision.fusion.pipeline import OBJECT
from urbanloc.vision.fusion.rays import find_points_inside

NEIGHBOURS, SIGMAS = 10, 0.8
MIN_OBSERVATIONS = 10
RADII_M = (0.25, 0.5, 0.9)


def locate(views: Views, detections: Detections, points: Points, radius_m: float) -> FusionResult:
    """Pool the points in the masks, cluster them, and give each mask to the cluster with over half of its points."""
    mask, observation = find_points_inside(views, detections, points)
    positions, keep = points.positions[observation], np.zeros(len(mask), bool)
    for rows in np.split(np.arange(len(mask)), np.flatnonzero(np.diff(mask)) + 1):
        keep[rows] = _inliers(positions[rows])
    mask, positions = mask[keep], positions[keep]
    cluster = _dbscan(positions, radius_m)

    count = len(detections.view)
    commonest = groups.modes(mask, cluster + 1, count) - 1
    share = np.bincount(mask, cluster == commonest[mask], count) / np.bincount(mask, minlength=count).clip(1)
    chosen = np.where(share > 0.5, commonest, -1)
    clusters, owner = np.unique(chosen[chosen >= 0]), groups.renumber(chosen)
    objects = np.zeros(len(clusters), OBJECT)
    objects["sigma_m"] = np.nan
    for index, number in enumerate(clusters):
        inside, masks = positions[cluster == number], np.flatnonzero(owner == index)
        objects["position"][index] = (inside.min(axis=0) + inside.max(axis=0)) / 2
        _, first, votes = np.unique(detections.classes[masks], return_index=True, return_counts=True)
        objects["example"][index] = masks[first[votes.argmax()]]
    return FusionResult(objects, owner)


def _inliers(points: np.ndarray) -> np.ndarray:
    if len(points) < 3:
        return np.ones(len(points), bool)
    apart = KDTree(points).query(points, min(NEIGHBOURS + 1, len(points)))[0][:, 1:].mean(axis=1)
    return apart <= apart.mean() + SIGMAS * apart.std()


def _dbscan(points: np.ndarray, radius: float) -> np.ndarray:
    """Each row's cluster, or -1. A point counts once for each time that it is observed."""
    distinct, row, observed = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    a, b = groups.radius_pairs(distinct, distinct, radius)
    core = np.bincount(a, observed[b], len(distinct)) >= MIN_OBSERVATIONS
    both = core[a] & core[b]
    links = coo_array((np.ones(both.sum()), (a[both], b[both])), (len(distinct),) * 2)
    cluster = np.where(core, connected_components(links, directed=False)[1], -1)
    border = ~core[a] & core[b]
    cluster[a[border]] = cluster[b[border]]
    return cluster[row]

"""Merges the hypotheses that are one object, and assigns unassociated rays to the objects that they fit."""

import numpy as np
from scipy import sparse

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drift import squared_mahalanobis
from urbanloc.vision.fusion.drives import APART_M
from urbanloc.vision.fusion.hypotheses import Hypotheses, compute_log_ratios
from urbanloc.vision.fusion.options import DRIFT, MERGE

_RESOLUTION_M = np.array([0.3, 0.3, 0.2])  # Two hypotheses this near, and never in one image, are one.
_OPPOSITE_COSINE = -0.5  # The mean directions of two sets of rays differ by more than 120 degrees.


def merge_hypotheses(
    objects: Hypotheses, states: Array, drift_sigmas: Array, rays: Array, faced: Array, across_classes: bool = False
) -> tuple[Array, Array]:
    """Cluster hypotheses agglomeratively, by mutual nearest neighbours in Mahalanobis distance.

    Returns each one's cluster, and the clusters' states (C, 4). `drift_sigmas` (H, 2) are in plan and height.
    """
    covariances = objects.covariances + (DRIFT.track_sigma_m**2 + drift_sigmas[:, [0, 0, 1], None] ** 2) * np.eye(3)
    information = np.linalg.inv(covariances)
    origin = states[:1, :3].sum(axis=0)
    weighted = np.einsum("nij,nj->ni", information, states[:, :3] - origin)
    group, member_rays = np.arange(len(objects)), rays[objects.members]
    while True:
        count = group.max(initial=-1) + 1
        covariance = np.linalg.inv(groups.sums(group, information, count))
        position = np.einsum("nij,nj->ni", covariance, groups.sums(group, weighted, count))
        log_size = groups.means(group, states[:, 3], objects.ray_counts, count)
        class_id = groups.modes(group[objects.member_of], member_rays["class_id"], count)
        places = np.column_stack([position, class_id * (0 if across_classes else APART_M)])
        a, b = groups.knn_pairs(places, places, 8.0, 12)
        a, b = np.divmod(np.unique((np.minimum(a, b) * count + np.maximum(a, b))[a != b]), count)
        combined = covariance[a] + covariance[b] + np.diag(_RESOLUTION_M**2)
        cost = squared_mahalanobis(position[a] - position[b], np.linalg.inv(combined))
        cost += ((log_size[a] - log_size[b]) / 0.25) ** 2
        a, b, cost, combined = (column[cost < MERGE.max_chi2] for column in (a, b, cost, combined))
        cost += _merge_penalties(a, b, member_rays, group[objects.member_of], class_id, faced)
        a, b, cost = (column[cost < MERGE.max_chi2] for column in (a, b, cost + np.log(np.linalg.det(combined))))
        if not len(a):
            return group, np.column_stack([position + origin, log_size])
        mutual = groups.is_max(np.column_stack([a, b]).ravel(), -np.repeat(cost, 2)).reshape(-1, 2).all(axis=1)
        target = np.arange(count)
        target[b[mutual]] = a[mutual]
        group = groups.renumber(target)[group]


def _merge_penalties(a: Array, b: Array, rays: Array, group: Array, class_id: Array, faced: Array) -> Array:
    """Return the cost of merging clusters, apart from distance. Two detections in one image are two objects."""
    count, named = len(class_id), rays["label"] > 0
    seen, labels = _incidence(group, rays["view"], count), _incidence(group[named], rays["label"][named], count)
    sightings, votes = seen.sum(axis=1), labels.sum(axis=1)
    together = seen[a].multiply(seen[b]).sum(axis=1) > 0.15 * np.minimum(sightings[a], sightings[b])
    alike = labels[a].multiply(labels[b]).sum(axis=1) / (votes[a] * votes[b]).clip(1)
    unlike = np.minimum(votes[a], votes[b]).clip(0, 4) * (1 - 2 * alike).clip(0)
    backs = groups.sums(group, rays["ahead"] * rays["side"][:, None], count)
    back_to_back = (backs[a] * backs[b]).sum(axis=1) < 0
    label_cost = unlike * (1 + faced[class_id[a]] * (1 + 2 * back_to_back))
    # Where labels tell sign types apart, they name fronts, and one sign's front is not seen from opposite sides.
    fronts = groups.means(group[named], rays["ahead"][named], np.ones(named.sum()), count)
    types = _incidence(rays["class_id"][named], rays["label"][named], len(faced))
    has_types = faced[class_id[a]] & ((types > 0).sum(axis=1)[class_id[a]] > 1) & (np.minimum(votes[a], votes[b]) > 2)
    label_cost[has_types & ((fronts[a] * fronts[b]).sum(axis=1) < _OPPOSITE_COSINE)] = np.inf
    cost = np.where(class_id[a] == class_id[b], label_cost, MERGE.class_penalty)
    return np.where(together, np.inf, cost)


def _incidence(rows: Array, columns: Array, count: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (count, columns.max(initial=0) + 1))


def assign_rays(objects: Hypotheses, targets: Array, rays: Array, free: Array) -> Array:
    """Return a new assignment, with each `free` ray on the likeliest of `targets` that has no ray in its view yet."""
    targets, candidates = np.flatnonzero(targets), np.flatnonzero(free)
    ahead = rays["origin"][candidates, :2] + 25 * rays["ahead"][candidates, :2]
    ray, obj = groups.radius_pairs(ahead, objects.positions[targets, :2], 25)
    ray, obj = candidates[ray], targets[obj]
    log_ratios = compute_log_ratios(rays, ray, objects.states, objects.label, obj)
    log_ratios[rays["class_id"][ray] != objects.class_id[obj]] -= MERGE.class_penalty
    ray, obj, log_ratios = ray[log_ratios > 0], obj[log_ratios > 0], log_ratios[log_ratios > 0]
    assignment, span = objects.assignment.copy(), rays["view"].max() + 1
    slot = obj * span + rays["view"][ray]
    kept = (assignment >= 0) & ~free
    vacant = np.flatnonzero(~np.isin(slot, assignment[kept] * span + rays["view"][kept]))
    won = vacant[groups.match_greedily(ray[vacant], slot[vacant], log_ratios[vacant])]
    assignment[ray[won]] = obj[won]
    return assignment


def reject_outliers(objects: Hypotheses, rays: Array) -> Array:
    """Return a new assignment without outliers, in which a hypothesis has at most one ray from each view."""
    members = objects.members
    slot = objects.member_of * (rays["view"].max() + 1) + rays["view"][members]
    assignment = objects.assignment.copy()
    assignment[members[~(groups.is_max(slot, objects.log_ratios) & (objects.log_ratios > -2))]] = -1
    return assignment
